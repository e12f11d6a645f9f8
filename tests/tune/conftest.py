from collections import Counter

_COUNTED = {"compared": "under random choices", "policy": "under the shipped policy too"}


def pytest_terminal_summary(terminalreporter):
    """Endless programs are skipped, so say how many the differential test did compare."""
    noted = [pair for report in terminalreporter.stats.get("passed", ()) for pair in report.user_properties]
    for key, how in _COUNTED.items():
        if counts := Counter(target for kind, target in noted if kind == key):
            each = ", ".join(f"{target} {count}" for target, count in sorted(counts.items()))
            terminalreporter.write_line(f"Csmith programs that agreed {how}: {counts.total()} ({each})")
