"""Folders in which not every data file is data: they keep old versions or caches beside the current files.

Reading all of their files would count documents twice, or bring deleted ones back.
"""

import json
import posixpath
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...schemas.errors import CorpuspplError, RunError, UsageError
from ...transforms.store.clients import join
from .tree import Tree

# Only their own libraries can tell which rows of these are current. Each is known by a name in its folder.
TABLES = {
    "_delta_log": "a Delta table",
    ".hoodie": "a Hudi table",
    ".hoodie_partition_metadata": "a partition of a Hudi table",
    "_spark_metadata": "the output of a Spark streaming query",
}
ICEBERG_METADATA = re.compile(r"(v\d+|\d+-[0-9a-f-]{36})(\.gz)?\.metadata\.json(\.gz)?")
# What `map`, `filter` and `shuffle` of Hugging Face datasets leave behind.
DATASETS_CACHE_FILE = re.compile(r"cache-[0-9a-f]{16}.*\.arrow")
# Hugging Face's caches have a folder for each version: (the dataset)/(its version).
HUB_REPOSITORY = r"(.*/(?:datasets|models|spaces)--[^/]+)"
HUB_SNAPSHOT = re.compile(rf"{HUB_REPOSITORY}/(snapshots/[^/]+)(?:/.*)?")
HUB_BOOKKEEPING = re.compile(rf"{HUB_REPOSITORY}/(?:blobs|refs|trees)(?:/.*)?")
DATASETS_BUILD = re.compile(r"(.*)/(\d+\.\d+\.\d+/[0-9a-f]{16,}[^/]*)")


def current_files(tree: Tree, root: str, folder: str, names: Sequence[str]) -> Sequence[str]:
    """Those of a folder's files that belong to the corpus."""
    if folder != root and (HUB_BOOKKEEPING.fullmatch(folder) or _is_dropped_split(tree, folder)):
        return []
    if "dataset_info.json" in tree.contents(folder).files and (listed := _saved_files(tree, folder)) is not None:
        return [name for name in names if name in listed or not name.endswith(".arrow")]
    return [name for name in names if not DATASETS_CACHE_FILE.fullmatch(name)]


def require_plain_files(tree: Tree, root: str, folders: Collection[str]) -> None:
    """Refuse to read from these folders if they lie in a table, or hold several versions of a dataset."""
    for top in sorted({above for folder in folders for above in _folders_above(tree, root, folder)}):
        if kind := _table_kind(tree, top):
            raise UsageError(
                f"{top} is {kind}, whose files may hold old and deleted rows; export its current rows to "
                "plain Parquet files, or name the files to read one by one"
            )
    versions: dict[str, str] = {}
    for folder in sorted(folders):
        if match := HUB_SNAPSHOT.fullmatch(folder) or DATASETS_BUILD.fullmatch(folder):
            dataset, version = match.groups()
            if versions.setdefault(dataset, version) != version:
                raise UsageError(
                    f"{dataset} is a Hugging Face cache with several versions of one dataset; "
                    f"name the folder of one, such as {versions[dataset]} or {version}"
                )


def _saved_files(tree: Tree, folder: str) -> set[str] | None:
    """The data files of a folder from `save_to_disk`, or None if it is no such folder."""
    state = _read_json(tree, folder, "state.json")
    if "_data_files" not in state:
        return None
    if state.get("_indices_data_files") or state.get("_indices_files"):
        raise UsageError(f"{folder} is a saved dataset that selects rows by index; load it and save it again")
    listed = {file["filename"] for file in state["_data_files"]}
    if missing := listed - tree.contents(folder).files.keys():
        raise RunError(f"{folder} is a saved dataset that lacks {min(missing)}, which its state.json lists")
    return listed


def _is_dropped_split(tree: Tree, folder: str) -> bool:
    """Saving a DatasetDict over an older one leaves the splits that it no longer has."""
    if "state.json" not in tree.contents(folder).files:
        return False
    parent, name = posixpath.split(folder)
    return name not in _read_json(tree, parent, "dataset_dict.json").get("splits", [name])


def _read_json(tree: Tree, folder: str, name: str) -> dict[str, Any]:
    if name not in tree.contents(folder).files:
        return {}
    try:
        return dict(json.loads(tree.client.read(join(folder, name))))
    except ValueError, TypeError:
        raise RunError(f"{join(folder, name)} is damaged, so the dataset's files are unknown") from None


def _folders_above(tree: Tree, root: str, folder: str) -> Iterator[str]:
    """The folder, and those that could be the top of a table that holds it."""
    yield folder
    while len(folder) > len(root):
        yield (folder := posixpath.dirname(folder))
    # The INPUT may itself be a partition, or the folder in which Iceberg keeps its data.
    while "=" in (name := posixpath.basename(folder)) or name == "data":
        folder = posixpath.dirname(folder)
        try:
            tree.contents(folder)
        except CorpuspplError:
            raise
        except Exception:  # the user may have access to the INPUT alone
            return
        yield folder


def _table_kind(tree: Tree, folder: str) -> str | None:
    contents = tree.contents(folder)
    for name, kind in TABLES.items():
        if name in contents.folders or name in contents.files:
            return kind
    if {"_versions", "data"} <= contents.folders:
        return "a Lance table"
    if {"manifest", "schema", "snapshot"} <= contents.folders:
        return "a Paimon table"
    if folder.endswith(".ducklake.files"):
        return "the data folder of a DuckLake"
    if sum(name.startswith("_committed_") for name in contents.files) > 1:
        return "a folder that Databricks has written to several times"
    metadata = tree.contents(join(folder, "metadata")).files if "metadata" in contents.folders else ()
    return "an Iceberg table" if any(map(ICEBERG_METADATA.fullmatch, metadata)) else None
