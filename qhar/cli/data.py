"""The subcommands that process data without training: `check`, `preview`, `extract` and `cache`.

`DataOptions` and `ModelOptions` hold the shared options that load a data set and build a model. Descriptors
are the named feature extractors, such as HoG, which a model's `extraction_spec` configures. `RUNTIME_NAMES`
are the options, such as `jobs`, that say where a model runs and are not part of a preset's settings.
"""

import re
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

import qhar
from qhar.cli.options import ClusterOption, DataArgument, DataOptions, JobsOption, JsonOption, ModelOptions
from qhar.cli.output import format_json, print_message, print_result
from qhar.errors import InputError, QharWarning

# QHAR_CACHE_DIR may also hold the user's own files, so only files that are named by a hash are deleted.
_CACHE_FILE_PATTERN = re.compile(r"\.?[0-9a-f]{32,}\.(z|safetensors|json)")


def check_dataset(
    source: DataArgument, data_options: DataOptions, jobs: JobsOption = None, as_json: JsonOption = False
) -> None:
    """Count classes and subjects, and find bad or duplicate files."""
    report = qhar.check(
        qhar.load_dataset(source, **vars(replace(data_options, skip_bad=True))), jobs=jobs or -1
    )
    print_result(format_json(report.to_dict()) if as_json else report)
    raise Exit(0 if report.ok else 1)


def preview_clip(
    clip: Annotated[Path, Argument(help="A video or a directory of frames.")],
    model_options: ModelOptions,
    output: Annotated[Path, Option("-o", "--output", help="An image or a video.")] = Path("preview.png"),
) -> None:
    """Draw every stage of the vision pipeline on one clip."""
    from qhar.files import require_writable
    from qhar.report.preview import save_preview
    from qhar.settings import RUNTIME_NAMES, resolve_preset

    require_writable(output, clip)
    if clip.is_dir() and output.resolve().parent == clip.resolve():
        raise InputError(f"--output {output} would become part of the clip {clip}; use another directory.")
    overrides = {
        name: value for name, value in model_options.get_overrides().items() if name not in RUNTIME_NAMES
    }
    save_preview(clip, output, resolve_preset(**overrides).vision)
    print_message(f"Saved {output}.")


def extract_features(
    source: DataArgument,
    data_options: DataOptions,
    model_options: ModelOptions,
    output: Annotated[Path, Option("-o", "--output", help="The .npz file to write.")] = Path("features.npz"),
    cluster: ClusterOption = None,
) -> None:
    """Save the clips' descriptors as arrays, for other tools."""
    from qhar.features import extract_dataset_features
    from qhar.workers import Workers

    dataset = data_options.load_dataset(source, output, config=model_options.config)
    model = model_options.build_recognizer()
    if cluster is not None:
        # The cluster fills the feature cache. `extract` then reads it, and repeats the warnings stored there.
        with warnings.catch_warnings(action="ignore", category=QharWarning):
            extract_dataset_features(dataset, model.extraction_spec, Workers(cluster=cluster))
    features = qhar.extract(dataset, model)
    features.save(output)
    print_message(f"Saved {', '.join(features)} of {len(features.data)} clips in {output}.")


def manage_cache(
    clear: Annotated[bool, Option("--clear", help="Delete the entries that can be recomputed.")] = False,
) -> None:
    """Show or clear the cache."""
    from qhar.files import CLEARABLE_CACHE_DIRECTORIES, get_cache_directory

    for name in CLEARABLE_CACHE_DIRECTORIES if clear else ():
        for file in (get_cache_directory() / name).glob("*/*"):
            if _CACHE_FILE_PATTERN.fullmatch(file.name):
                file.unlink(missing_ok=True)
    print_result(get_cache_directory())
    for directory in sorted(get_cache_directory().glob("*/")):
        sizes = [file.stat().st_size for file in directory.rglob("*") if file.is_file()]
        print_result(f"  {directory.name:<12}{len(sizes):>8,} files{sum(sizes) / 1e6:>10,.1f} MB")
