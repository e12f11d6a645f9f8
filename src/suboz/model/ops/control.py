"""Result types of control flow and of resource variables."""

from suboz.model.ops.facts import Fact, Site, product, require, same_size


def _require_flag(fact: Fact, role: str) -> None:
    is_flag = fact.dtype == "BOOL" and product(fact.shape or ()) in (1, None)
    require(is_flag, f"{role} is {fact}, but must be one BOOL")


def _either(first: list[Fact], first_role: str, second: list[Fact], second_role: str) -> list[Fact]:
    same_size(len(first), f"the number of {first_role}s", len(second), f"the number of {second_role}s")
    for index, (a, b) in enumerate(zip(first, second, strict=True)):
        require(a.dtype == b.dtype, f"{first_role} {index} is {a}, but {second_role} {index} is {b}")
    return [a.widened(b) for a, b in zip(first, second, strict=True)]


def if_(site: Site) -> list[Fact]:
    _require_flag(site["condition"], "condition")
    then, otherwise = (
        site.call(site.options[f"{arm}_subgraph_index"], site.all[1:]) for arm in ("then", "else")
    )
    return _either(then, "then result", otherwise, "else result")


def while_(site: Site) -> list[Fact]:
    carried = [fact.without_value() for fact in site.all]
    while True:  # ends, because widening only ever forgets
        results = site.call(site.options["body_subgraph_index"], carried)
        widened = _either(carried, "operand", results, "body result")
        if widened == carried:
            break
        carried = widened
    verdicts = site.call(site.options["cond_subgraph_index"], carried)
    require(len(verdicts) == 1, f"the condition has {len(verdicts)} results, but must have 1")
    _require_flag(verdicts[0], "the condition's result")
    return carried


def call_once(site: Site) -> list[Fact]:
    return site.call(site.options["init_subgraph_index"], [])


def var_handle(site: Site) -> Fact:
    name = repr((site.options["container"] or b"", site.options["shared_name"] or b""))
    return Fact("RESOURCE", site.declared.shape, variable=name)


def assign_variable(site: Site) -> list[Fact]:
    name, value = site["resource"].variable, site["value"].without_value()
    # A handle that cannot be traced may be that of any variable.
    for target in list(site.variables) if name is None else [name]:
        held = site.variables.get(target, value)
        require(name is None or held.dtype == value.dtype, f"the variable holds {held}, but value is {value}")
        site.variables[target] = held.widened(value)
    return []


def read_variable(site: Site) -> Fact:
    return site.variables.get(site["resource"].variable or "", Fact(site.declared.dtype, None))
