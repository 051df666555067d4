"""From features [N, D] to coordinates [N, 2], and how far those can be trusted."""

import hashlib
import logging
import sys
from contextlib import redirect_stdout, suppress

import numpy as np
from numpy import ndarray
from scipy.linalg import orthogonal_procrustes
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from sklearn.neighbors import NearestNeighbors
from tqdm import tqdm

from ecmem.core.errors import missing_extra
from ecmem.core.files import cache_folder, make_cache_private, remove_all_but_newest, replacing
from ecmem.core.machine import usable_cores

METHODS = {"tsne": "t-SNE", "pca": "PCA", "umap": "UMAP"}

_PERPLEXITY = 30.0
_ITERATIONS = (150, 300)  # of a large t-SNE, with early exaggeration and without
_THETA = 0.8  # of Barnes and Hut. The usual 0.5 takes half as long again, and is no truer
_MAX_FEATURES = 50  # PCA reduces more to this many, ahead of t-SNE and UMAP
_MIN_ROWS = 6  # fewer have no neighbourhoods to keep, and are mapped by PCA
_MAX_SMALL = 500  # rows for scikit-learn's t-SNE; larger maps take openTSNE's, and are cached
_MAX_ON_ONE_CORE = 2000  # below this, threads spend more time waiting for one another
_MAX_CACHED = 200  # maps

_NEIGHBOURS = 10  # by which a map's quality is judged
_MAX_JUDGED = 3000  # rows


def project(
    features: ndarray, method: str, seed: int, start: ndarray | None = None, progress: bool = False
) -> ndarray:
    """Coordinates [N, 2] for `features` [N, D], by one of `METHODS`. Equal rows share a point.

    With coordinates `start` [N, 2], the map begins there, and is aligned to them at the end.
    """
    distinct, firsts, inverse = np.unique(features, axis=0, return_index=True, return_inverse=True)
    distinct = distinct - distinct.mean(axis=0)
    distinct /= np.abs(distinct).max() or 1
    if method == "pca" or len(distinct) < _MIN_ROWS:
        points = _principal_components(distinct, 2, seed)
    else:
        reduced = _principal_components(distinct, _MAX_FEATURES, seed).astype(np.float32)
        initial = None if start is None else start[firsts]
        points = _cached(reduced, method, seed, initial, progress)
    points = points[inverse.ravel()].astype(float)
    return points if start is None else aligned(points, start)


def aligned(points: ndarray, reference: ndarray) -> ndarray:
    """Procrustes alignment: `points` [N, 2] moved, turned and scaled to lie as `reference` does."""
    if not np.ptp(points, axis=0).any():
        return points
    points = points - points.mean(axis=0)
    centre = reference.mean(axis=0)
    rotation, _ = orthogonal_procrustes(points, reference - centre)
    turned = points @ rotation
    size = np.linalg.norm(reference - centre) or 1
    return centre + turned * size / np.linalg.norm(turned)


def nearest(features: ndarray, count: int) -> ndarray:
    """The indices [N, count or fewer] of the nearest other rows to each of `features` [N, D]."""
    if len(features) < 2:
        return np.zeros((len(features), 0), int)
    search = NearestNeighbors(n_neighbors=min(count, len(features) - 1))
    return search.fit(features).kneighbors(return_distance=False)


def quality(
    features: ndarray, points: ndarray, returns: ndarray, trajectories: ndarray
) -> dict[str, float]:
    """How good a map of N steps is, judged on at most 3,000. NaN where too few tell.

    `trustworthiness` is 1 when neighbours among the `points` [N, 2] are neighbours among the
    `features` [N, D], and about 0.5 by chance. `return_r2` is the share of the variance of the
    `returns` [N] that the mean of a step's neighbours explains. Those of its own trajectory, by the
    numbers in `trajectories` [N], do not count, since they share its future.
    """
    rows = np.linspace(0, len(points) - 1, min(len(points), _MAX_JUDGED)).astype(int)
    known = rows[np.isfinite(returns[rows])]
    return {
        "trustworthiness": _trustworthiness(features[rows], points[rows]),
        "return_r2": _neighbour_r2(features[known], returns[known], trajectories[known]),
    }


def _trustworthiness(features: ndarray, points: ndarray) -> float:
    """Venna and Kaski's (2001) measure, but that rows which are equally far share their best rank.

    For n rows it is 1 - 2 / (n k (2n - 3k - 1)) Σ max(rank - k, 0), over each row's k neighbours on
    the map, which are ranked by their distance in the full space.
    """
    n = len(points)
    k = min(_NEIGHBOURS, (n - 1) // 2)
    if not k:
        return np.nan
    distances = squareform(pdist(features))
    np.fill_diagonal(distances, np.inf)
    to_neighbours = np.take_along_axis(distances, nearest(points, k), axis=1)  # [n, k]
    to_neighbours *= 1 - 1e-9  # so that rounding breaks no tie
    pairs = zip(np.sort(distances, axis=1), to_neighbours, strict=True)
    ranks = 1 + np.array([np.searchsorted(to_all, to_some) for to_all, to_some in pairs])
    return float(1 - 2 * np.maximum(ranks - k, 0).sum() / (n * k * (2 * n - 3 * k - 1)))


def _neighbour_r2(features: ndarray, returns: ndarray, trajectories: ndarray) -> float:
    """R² of nearest-neighbour regression of the returns, leaving out a step's own trajectory."""
    candidates = nearest(features, 200)
    used = trajectories[candidates] != trajectories[:, None]
    used &= np.cumsum(used, axis=1) <= _NEIGHBOURS
    judged = used.any(axis=1)
    truth = returns[judged]
    if not len(truth) or not np.ptp(truth):
        return np.nan
    predicted = (
        np.where(used, returns[candidates], 0).sum(axis=1)[judged] / used.sum(axis=1)[judged]
    )
    return float(1 - np.mean((truth - predicted) ** 2) / truth.var())


def _principal_components(features: ndarray, max_count: int, seed: int) -> ndarray:
    """Up to `max_count` components of `features` [N, D], with zeros added to make at least two."""
    count = min(max_count, features.shape[1], len(features) - 1)
    if not count:
        return np.zeros((len(features), 2))
    components = PCA(count, random_state=seed).fit_transform(features)
    return np.pad(components, [(0, 0), (0, max(2 - count, 0))])


def _cached(
    features: ndarray, method: str, seed: int, start: ndarray | None, progress: bool
) -> ndarray:
    """`_neighbour_map`, which for a large map is kept in the user's cache folder."""
    if len(features) <= _MAX_SMALL:
        return _neighbour_map(features, method, seed, start, progress=False)
    digest = hashlib.sha256(repr((method, seed, features.shape, _ITERATIONS, _THETA)).encode())
    digest.update(features.tobytes())
    if start is not None:
        digest.update(start.tobytes())
    file = cache_folder() / "maps" / f"{digest.hexdigest()}.npy"
    with suppress(OSError, ValueError, EOFError):
        return np.load(file)
    points = _neighbour_map(features, method, seed, start, progress)
    with suppress(OSError):  # a cache is not worth an error
        make_cache_private()
        with replacing(file) as stream:
            np.save(stream, points)
        remove_all_but_newest(file.parent.glob("*.npy"), _MAX_CACHED)
    return points


def _neighbour_map(
    features: ndarray, method: str, seed: int, start: ndarray | None, progress: bool
) -> ndarray:
    """Coordinates [N, 2] for distinct `features` [N, D], by t-SNE or UMAP."""
    if start is not None:  # rows that were equal then must be able to part
        jitter = 1e-4 * (start.std() or 1)
        start = start + np.random.default_rng(seed).normal(0, jitter, start.shape)
    if method == "umap":
        return _umap(features, seed, start, progress)

    from_scratch = start is None
    if start is None:  # the first two principal components, small enough to unfold
        start = 1e-4 * features[:, :2] / features[:, 0].std()
    perplexity = min(_PERPLEXITY, (len(features) - 1) / 3)
    if len(features) > _MAX_SMALL:
        return _large_tsne(features, start, perplexity, from_scratch, seed=seed, progress=progress)
    exaggeration = 12 if from_scratch else 1
    tsne = TSNE(perplexity=perplexity, init=start, early_exaggeration=exaggeration, max_iter=500)
    return tsne.fit_transform(features)


def _umap(features: ndarray, seed: int, start: ndarray | None, progress: bool) -> ndarray:
    try:
        from umap import UMAP
    except ImportError as error:
        raise missing_extra("the method umap", "umap") from error
    umap = UMAP(
        n_neighbors=min(15, len(features) - 1),
        init="pca" if start is None else start,
        random_state=seed,
        n_jobs=1,
        verbose=progress,
        compatibility_layout=True,  # so that a map stays the same when UMAP's default changes
    )
    with redirect_stdout(sys.stderr):  # it prints its progress
        return umap.fit_transform(features)


def _large_tsne(
    features: ndarray,
    start: ndarray,
    perplexity: float,
    from_scratch: bool,
    *,
    seed: int,
    progress: bool,
) -> ndarray:
    from openTSNE import TSNE as LargeTSNE
    from openTSNE.affinity import PerplexityBasedNN
    from openTSNE.nearest_neighbors import Sklearn

    # Left to choose a search, it would import pynndescent, which is slow to compile.
    cores = usable_cores() if len(features) > _MAX_ON_ONE_CORE else 1
    search = Sklearn(features, int(3 * perplexity), n_jobs=cores)
    affinities = PerplexityBasedNN(perplexity=perplexity, knn_index=search, n_jobs=cores)

    exaggerated, plain = _ITERATIONS
    if not from_scratch:
        exaggerated = 0
        plain //= 2
    with tqdm(total=exaggerated + plain, desc="t-SNE", disable=not progress, leave=False) as bar:

        def advance(*_: object) -> None:  # a true result would stop the fit
            bar.update(50)

        tsne = LargeTSNE(
            early_exaggeration_iter=exaggerated,
            n_iter=plain,
            theta=_THETA,
            n_jobs=cores,
            random_state=seed,
            callbacks=advance,
            callbacks_every_iters=50,
        )
        logging.getLogger("openTSNE.tsne").setLevel(logging.ERROR)  # it doubts a start that is wide
        return np.array(tsne.fit(affinities=affinities, initialization=start.astype(float)))
