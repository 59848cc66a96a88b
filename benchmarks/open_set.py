"""Open-set rejection by `default`, on clips and on recordings. Usage: open_set.py [clips] [joined]

A third of the classes is left out of training, in three trials that together leave out each class once. The
test clips are always of unseen subjects. QHAR_DATA must hold weizmann/, utd_mhad/ and ucf101_nine/.
"""

import itertools
import os
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.metrics import roc_auc_score

import qhar
from qhar.data.video.io import read_frames, write_video
from qhar.results.temporal_scores import TemporalScores
from qhar.workers import Workers

DATASETS = {"weizmann": "Weizmann", "utd_mhad": "UTD-MHAD", "ucf101_nine": "UCF101, nine classes"}
FRAME_RATE, WINDOW_SECONDS = 25, 1.5


def load_and_cache_dataset(name):
    """Load a data set and cache its features, so that the workers do not each extract them."""
    return qhar.Recognizer().describe(qhar.load_dataset(Path(os.environ["QHAR_DATA"], name)))[0]


def partition_classes(data):
    """Split the classes at random into three lists."""
    return [part.tolist() for part in np.array_split(np.random.default_rng(0).permutation(data.classes), 3)]


def train_without_classes(data, unknown_classes, fold):
    train_indices = [index for index in fold.train if data[index].label not in unknown_classes]
    return qhar.Recognizer(jobs=1).fit(data[train_indices])


def score_clips(data, job):
    """Return (class is known, clip is accepted, familiarity) for each test clip of the job's fold."""
    unknown_classes, fold = job
    test_clips = data[fold.test]
    answers = train_without_classes(data, unknown_classes, fold).answers(test_clips)
    return [
        (clip.label not in unknown_classes, answer.label is not None, answer.familiarity)
        for clip, answer in zip(test_clips, answers, strict=True)
    ]


def print_clip_table():
    print("| | Unknown clips withheld | Known clips answered | AUROC |\n|---|--:|--:|--:|")
    format_row, dataset_means = "| {} | {:.1%} | {:.1%} | {:.3f} |".format, []
    for name, title in DATASETS.items():
        data, trial_metrics = load_and_cache_dataset(name), []
        for unknown_classes in partition_classes(data):
            jobs = [(unknown_classes, fold) for fold in data.folds()]
            fold_scores = [*Workers().map(partial(score_clips, data), jobs, title)]
            is_known, is_accepted, familiarity = np.vstack(fold_scores).T
            rates = 1 - is_accepted[is_known == 0].mean(), is_accepted[is_known == 1].mean()
            trial_metrics.append([*rates, roc_auc_score(is_known, familiarity)])
        dataset_means.append(np.mean(trial_metrics, axis=0))
        print(format_row(title, *dataset_means[-1]), flush=True)
    print(format_row("Mean", *np.mean(dataset_means, axis=0)))


def concatenate_clips(clips, path):
    """Write `clips` to `path` as one H.264 video, and return them as time ranges of that video."""
    clip_frames = [[*read_frames(clip)] for clip in clips]
    write_video(path, itertools.chain(*clip_frames), FRAME_RATE)
    end_times = np.cumsum([len(frames) / FRAME_RATE for frames in clip_frames]).tolist()
    ranges = zip(clips, [0, *end_times[:-1]], end_times, strict=True)
    return qhar.Dataset([replace(clip, video=path, start=start, end=end) for clip, start, end in ranges])


def score_recording(data, recordings, job):
    """Score the recording of the subject that the job's fold holds out."""
    unknown_classes, fold = job
    model = train_without_classes(data, unknown_classes, fold)
    return model.score(recordings[data[fold.test[0]].subject], WINDOW_SECONDS).recordings[0]


def print_recording_table():
    data, rng = load_and_cache_dataset("weizmann"), np.random.default_rng(0)
    conditions = {  # row title: the unknown classes of each trial
        "All taught": [[]],
        "Three classes untaught": [classes[:3] for classes in partition_classes(data)],
    }
    print("| Joined Weizmann clips | Time right | Known events found | Unknown time labelled |")
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        recordings = {}
        for index, fold in enumerate(data.folds()):
            clips = data[rng.permutation(fold.test)]
            recordings[clips[0].subject] = concatenate_clips(clips, Path(directory, f"{index}.mp4"))
        for title, trials in conditions.items():
            jobs = [*itertools.product(trials, data.folds())]
            scores = TemporalScores([*Workers().map(partial(score_recording, data, recordings), jobs, title)])
            counts = [row for recording in scores.recordings for row in recording.counts.values()]
            found_count, missed_count, _ = np.sum(counts, axis=0)
            event_recall = found_count / (found_count + missed_count)
            unknown_cell = f"{scores.unknown_time_labelled:.1%}" if any(trials) else ""
            print(f"| {title} | {scores.time_right:.1%} | {event_recall:.1%} | {unknown_cell} |", flush=True)


if __name__ == "__main__":
    for name, print_table in {"clips": print_clip_table, "joined": print_recording_table}.items():
        if name in sys.argv or not sys.argv[1:]:
            print_table()
            print()
