import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage

from medshift.cohorts.labels import BINARY
from medshift.metrics.scores import log_odds, score_columns


def save_nifti(path, voxels, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(voxels, np.eye(4) if affine is None else affine).to_filename(path)
    return path


def blobs(shape, seed, level=1.0):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 2)
    return field > field.mean() + level * field.std()


def cohort(sizes, cases_each=1):
    """A manifest with no files, from patients by center."""
    rows = [
        {"case_id": f"{center}{patient}_{case}", "patient_id": f"{center}{patient}", "center_id": center}
        for center, size in sizes.items()
        for patient in range(size)
        for case in range(cases_each)
    ]
    return pd.DataFrame(rows)


def results(values, arm="a", measure="dice", fold=None):
    """A cases.csv table from each center's array of cases by seeds. A center is its own fold by default."""
    rows = [
        {
            **{"protocol": "lococv", "arm": arm, "fold": fold or center, "seed": seed},
            **{"case_id": f"{center}{case}", "patient_id": f"{center}{case}", "center_id": center},
            measure: value,
        }
        for center, table in values.items()
        for (case, seed), value in np.ndenumerate(np.reshape(table, (len(table), -1)))
    ]
    return pd.DataFrame(rows)


def classified(labels, logits, cutoff=None, **columns):
    """A cases.csv table from class numbers, and one logit a case or one a class."""
    logits = np.asarray(logits, float)
    logits = np.column_stack([0 * logits, logits]) if logits.ndim == 1 else logits
    classes = BINARY if logits.shape[1] == 2 else [f"Class {number}" for number in range(logits.shape[1])]
    ids = [f"case{number}" for number in range(len(logits))]
    run = {"protocol": "p", "arm": "a", "fold": "f", "seed": 0}
    named = {"case_id": ids, "patient_id": ids, "center_id": "A", "label": np.array(classes)[labels]}
    return pd.DataFrame(run | named | columns).join(score_columns(log_odds(logits), classes, cutoff))
