"""The recipe of the shipped inliner.

    python benchmarks/shipped_policy.py work
    cp work/run/policy/inliner.json src/suboz/shipped/

Needs Debian, with clang-22, cmake, dpkg-dev, libnewlib-dev, libstdc++-arm-none-eabi-dev and
libstdc++-12-dev-arm64-cross.
"""

import argparse
import subprocess
from pathlib import Path

from projects import DEFAULT_SOURCES, load, shell
from shipped_corpus import TRAINING, make_corpus, target_flags

from suboz.compiler.command import llvm_flags
from suboz.shipped.options import AARCH64, CORTEX_M, FRAME_POINTER_FLAGS, X86_64, options_for

CLANG_MAJOR = 22
PROJECTS = {
    X86_64: "re2 yaml-cpp pugixml tinyobjloader box2d libebml kj taglib googletest protobuf glslang"
    " flatbuffers snappy zlib expat lwip oniguruma mbedtls vorbis",
    AARCH64: "libebml protobuf snappy kj pugixml expat",
    CORTEX_M: "box2d pugixml tinyobjloader zlib lwip oniguruma vorbis",
}
HELD_OUT = ("taglib", "glslang")
STEPS = 18


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "work", type=Path, help="a folder for the corpora and the run, which goes on if there"
    )
    parser.add_argument("--sources", type=Path, default=DEFAULT_SOURCES, help="where sources are unpacked")
    parser.add_argument("--steps", type=int, default=STEPS)
    args = parser.parse_args()
    work, parts = args.work.absolute(), []
    for target, names in PROJECTS.items():
        flags = [*target_flags(target), *llvm_flags(*options_for(target, CLANG_MAJOR))]
        flags += FRAME_POINTER_FLAGS if target == X86_64 else ()
        for project in load(TRAINING, args.sources, names.split()):
            folder = work / "parts" / f"{project.name}-{target}"
            parts.append(str(make_corpus(project, flags, f"clang-{CLANG_MAJOR}", folder)))
    if not (work / "corpus").exists():
        shell(["suboz", "corpus", "merge", "--icf=safe", "-o", "corpus", *parts], work)
    held_out = [word for name in HELD_OUT for word in ("--held-out", name)]
    train = ["suboz", "train", "imitation", "corpus", "-o", "run", "--shipped", *held_out]
    subprocess.run([*train, f"--steps={args.steps}", "--evaluate-every=6"], cwd=work, check=True)


if __name__ == "__main__":
    main()
