"""The QI-CNN paper's ablation, with qhar's controls, on your copy of SYSU 3D HOI or D3D-HOI.

    python benchmarks/paper_ablation.py sysu /path/to/SYSU [-o DIRECTORY]

The default protocol is the paper's, ten stratified folds, which trains and tests on the same subjects. To
test on unseen subjects in SYSU, add `--protocol split`.
"""

import argparse
from pathlib import Path

import qhar
from qhar.splits import PROTOCOLS

REPORTED_ACCURACY_PERCENT = {"sysu": 97.38, "d3d-hoi": 93.02}
PAPER_VARIANTS = ["no-quantum", "no-hog", "no-gist", "no-skeleton", "no-fuzzy", "pca", "lda"]
CONTROL_VARIANTS = ["classical-twin", "no-entanglement", "frozen-circuit", "shuffled-labels"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("format", choices=REPORTED_ACCURACY_PERCENT)
    parser.add_argument("data", type=Path)
    parser.add_argument("--protocol", choices=PROTOCOLS, default="stratified-k-fold")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--backend", default="torch", help="the paper uses aer, which is slower")
    parser.add_argument("--cluster", help="the address of a Dask scheduler")
    parser.add_argument("--skip-bad", action="store_true")
    parser.add_argument("-o", "--output", type=Path, help="the output directory for the report")
    arguments = parser.parse_args()

    result = qhar.ablate(
        qhar.load_dataset(arguments.data, format=arguments.format, skip_bad=arguments.skip_bad),
        qhar.Recognizer("paper", backend=arguments.backend),
        variants=PAPER_VARIANTS + CONTROL_VARIANTS,
        protocol=arguments.protocol,
        seeds=arguments.seeds,
        cluster=arguments.cluster,
    )
    print(result.markdown())
    print(f"\nThe paper claims {REPORTED_ACCURACY_PERCENT[arguments.format]}% for its full model.")
    if arguments.output:
        result.save(arguments.output)


if __name__ == "__main__":
    try:
        main()
    except qhar.QharError as error:
        raise SystemExit(f"Error: {error}") from None
