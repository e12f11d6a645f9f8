"""Writing a corpus, and making new ones from old: merging, filtering and splitting."""

import json
import os
import random
import shutil
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from suboz.errors import SubozError
from suboz.train.corpus import (
    BITCODE,
    COMMAND,
    DESCRIPTION,
    FORMAT_VERSION,
    INDEX,
    SIDE_FILE,
    Corpus,
    Link,
    Module,
    with_default_links,
)
from suboz.train.corpus_bitcode import major_version, require_bitcode
from suboz.train.corpus_words import CC1
from suboz.train.folders import new_folder


def check_destination(folder: str | os.PathLike[str], overwrite: bool) -> None:
    """Only an empty folder may be taken over, or with `overwrite` one that holds nothing but a corpus."""
    path = Path(folder)
    if not os.path.lexists(path) or (path.is_dir() and not any(path.iterdir())):
        return
    own = (BITCODE, COMMAND, DESCRIPTION, SIDE_FILE)
    is_corpus = (path / DESCRIPTION).is_file() and all(
        name.endswith(own) for _, _, names in os.walk(path) for name in names
    )
    if not (is_corpus and overwrite):
        cure = "add --force to replace that corpus" if is_corpus else "it holds more than a corpus"
        raise SubozError(f"{path} exists already", fix=f"name a new folder; {cure}")


def write_corpus(corpus: Corpus, folder: str | os.PathLike[str], overwrite: bool = False) -> None:
    """Copy the modules, wherever they lie, into a new corpus at `folder`: all of them, or nothing."""
    if not corpus.modules:
        raise SubozError("the corpus would have no module", fix="choose more modules")
    if len({bool(module.thinlto_index) for module in corpus.modules}) > 1:
        raise SubozError(
            "ThinLTO modules and ordinary ones cannot share a corpus", fix="make one corpus of each kind"
        )
    check_destination(folder, overwrite)
    has_driver_flags = any(module.arguments[:1] != (CC1,) for module in corpus.modules)
    compiler = corpus.compiler() if has_driver_flags else ""
    with new_folder(folder) as staged:
        for module in corpus.modules:
            _write_module(module, str(staged / module.name), compiler)
        names = [module.name for module in corpus.modules]
        description = {"has_thinlto": bool(corpus.modules[0].thinlto_index), "modules": names}
        (staged / DESCRIPTION).write_text(json.dumps(description, indent=2) + "\n")
        (staged / SIDE_FILE).write_text(json.dumps(_side_facts(corpus), indent=2) + "\n")


def _write_module(module: Module, base: str, compiler: str) -> None:
    os.makedirs(os.path.dirname(base), exist_ok=True)
    require_bitcode(module.bitcode)
    shutil.copyfile(module.bitcode, base + BITCODE)
    words = [CC1, *module.cc1_words(compiler), "-emit-obj"]
    if module.thinlto_index:
        require_bitcode(module.thinlto_index)
        shutil.copyfile(module.thinlto_index, base + INDEX)
        words.append(f"-fthinlto-index={module.name}{INDEX}")  # ml-compiler-opt insists on one to replace
    Path(base + COMMAND).write_bytes(b"".join(os.fsencode(word) + b"\0" for word in words))


def _side_facts(corpus: Corpus) -> dict[str, object]:
    projects: dict[str, list[str]] = {}
    for module in corpus.modules:
        projects.setdefault(module.project, []).append(module.name)
    links = [
        vars(link) | {"roots": None if link.roots is None else sorted(link.roots)}
        for link in with_default_links(corpus.modules, corpus.links)
    ]
    return {
        "version": FORMAT_VERSION,
        "compiler": corpus.compiler_version,
        "projects": projects,
        "links": links,
    }


def distinct(names: Iterable[str]) -> list[str]:
    """The names, with a number after each repeat."""
    taken: dict[str, None] = {}
    repeats: dict[str, int] = {}
    for name in names:
        unique = name
        while unique in taken:
            repeats[name] = repeats.get(name, 1) + 1
            unique = f"{name}-{repeats[name]}"
        taken[unique] = None
    return list(taken)


def common_version(versions: Iterable[str]) -> str:
    known = {major_version(version): version for version in versions if version}
    if len(known) > 1:
        raise SubozError(
            f"the modules come from different compilers: {' and '.join(sorted(known.values()))}",
            fix="make one corpus for each version of clang",
        )
    return next(iter(known.values()), "")


def merged(corpora: Sequence[Corpus]) -> Corpus:
    """Each corpus's modules under its folder's name. Links stay apart; projects of one name join."""
    modules: list[Module] = []
    links: list[Link] = []
    for prefix, corpus in zip(distinct(corpus.folder.name for corpus in corpora), corpora, strict=True):
        modules += [replace(module, name=f"{prefix}/{module.name}") for module in corpus.modules]
        for link in corpus.links:
            name = prefix if link.name == prefix else f"{prefix}/{link.name}"
            links.append(replace(link, name=name, modules=tuple(f"{prefix}/{each}" for each in link.modules)))
    version = common_version(corpus.compiler_version for corpus in corpora)
    return Corpus(corpora[0].folder.parent, tuple(modules), tuple(links), version)


def split(corpus: Corpus, held_out: Collection[str]) -> tuple[Corpus, Corpus]:
    """The corpus without these projects, and these projects alone."""
    require_projects(corpus, held_out)
    if set(held_out) in (set(), set(corpus.projects)):
        raise SubozError(
            "a split needs at least one project on each side", fix="merge in another project's corpus first"
        )
    return (
        corpus.only(module for module in corpus.modules if module.project not in held_out),
        corpus.only(module for module in corpus.modules if module.project in held_out),
    )


def random_projects(corpus: Corpus, share: float, seed: int) -> list[str]:
    """That share of the projects, but at least one, and never all of several."""
    projects = sorted(corpus.projects)
    return random.Random(seed).sample(projects, max(1, min(round(share * len(projects)), len(projects) - 1)))


def require_projects(corpus: Corpus, names: Iterable[str]) -> None:
    if unknown := sorted(set(names) - set(corpus.projects)):
        raise SubozError(
            f"{corpus.folder} has no project {unknown[0]!r}",
            fix=f"`suboz corpus show` lists all {len(corpus.projects)}, such as {corpus.projects[0]!r}",
        )
