"""A model under training as a policy: the folder that a development-mode LLVM would load."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from suboz.advisors.table import ADVISOR_TABLE
from suboz.compiler.channel import INLINE
from suboz.compiler.host import Question
from suboz.compiler.probe import DEFAULT_FEATURE, probe
from suboz.errors import SubozError
from suboz.model.output_specs import OutputSpec, load_output_specs
from suboz.tensors import TensorSpec

if TYPE_CHECKING:
    from suboz.model.graph import Array

Folder = str | os.PathLike[str]


class ModelPolicy:
    """Decides with the model in `folder`, which may read any of the `offered` features.

    The model's inputs are named `feed_prefix` + feature; by default the prefix is found from their names.
    `outputs` has the decision first. After each `decide`, `results` holds their values.
    """

    def __init__(
        self,
        folder: Folder,
        offered: Sequence[TensorSpec],
        outputs: Sequence[OutputSpec],
        feed_prefix: str | None = None,
    ) -> None:
        # Both load LiteRT, which is slow.
        from suboz.model.evaluator import ModelEvaluator, read_interface
        from suboz.model.llvm_rules import FEED_PREFIX, TRAINING_ONLY

        if outputs[0].spec.element_count != 1:
            raise SubozError(
                f"the decision of {os.fspath(folder)} is {outputs[0].spec}, not one number",
                fix="make the model choose, with ARG_MAX for example, and list scores as a later output",
            )
        wanted = {spec.name for spec in read_interface(folder).inputs}
        if feed_prefix is None:
            feed_prefix = _find_prefix(wanted, [spec.name for spec in offered], FEED_PREFIX)
        read = [spec for spec in offered if feed_prefix + spec.name in wanted]
        inputs = [spec.renamed(feed_prefix + spec.name) for spec in read]
        for prefix in dict.fromkeys([FEED_PREFIX, feed_prefix]):  # LLVM's versions differ on which applies
            inputs += [spec.renamed(prefix + spec.name) for spec in TRAINING_ONLY]
        self._evaluator = ModelEvaluator(folder, inputs, outputs)
        self._observation = self._evaluator.input_bytes[: sum(spec.nbytes for spec in read)]
        self.features = tuple(spec.name for spec in read)
        self.extra_specs = tuple(spec.renamed(name) for spec, name in outputs[1:])
        self.results: list[Array] = []

    def decide(self, question: Question) -> float:
        self._observation[:] = b"".join(map(question.raw, self.features))
        self.results = self._evaluator.evaluate()
        value: float = self.results[0].item()
        return value


def _find_prefix(inputs: Collection[str], features: Sequence[str], default: str) -> str:
    """The prefix that turns the most features into inputs; `default` where that does as well."""
    found = {name.removesuffix(feature) for name in inputs for feature in features if name.endswith(feature)}
    return max(
        [default, *sorted(found)], key=lambda prefix: sum(prefix + name in inputs for name in features)
    )


def offered_features(compiler: Sequence[str], advisor: str) -> tuple[TensorSpec, ...]:
    """What a policy can read on this compiler: the advisor's features, and LLVM's own inlining decision."""
    features = probe(compiler).require(advisor, compiler[-1]).features
    return (*features, TensorSpec(DEFAULT_FEATURE, "int64_t", [1])) if advisor == INLINE else features


def load_policy(
    folder: Folder,
    compiler: Sequence[str],
    advisor: str,
    *,
    feed_prefix: str | None = None,
    output_spec: Folder | None = None,
) -> ModelPolicy:
    """Bind a policy folder to one advisor of a compiler. `output_spec` overrides its output_spec.json."""
    outputs = load_output_specs(ADVISOR_TABLE[advisor].decision, folder, output_spec)
    return ModelPolicy(folder, offered_features(compiler, advisor), outputs, feed_prefix)


def advisor_of(folder: Folder) -> str:
    """The advisor whose decision the folder's output_spec.json lists first."""
    errors = []
    for name, advisor in ADVISOR_TABLE.items():
        try:
            load_output_specs(advisor.decision, folder)
        except SubozError as error:
            errors.append(error)
        else:
            return name
    if errors[0].cause == errors[1].cause:  # the fault is not in the decision's name
        raise errors[0]
    decisions = ", ".join(advisor.decision for advisor in ADVISOR_TABLE.values())
    raise SubozError(
        f"the policy {os.fspath(folder)} does not start its outputs with one of LLVM's decisions",
        fix=f"in its output_spec.json, make the first logging_name one of {decisions}",
    )


def folders_by_advisor(folders: Iterable[Folder]) -> dict[str, Folder]:
    found: dict[str, Folder] = {}
    for folder in folders:
        advisor = advisor_of(folder)
        if advisor in found:
            raise SubozError(
                f"{os.fspath(found[advisor])} and {os.fspath(folder)} are both {advisor} policies",
                fix="give at most one policy for each advisor",
            )
        found[advisor] = folder
    return found
