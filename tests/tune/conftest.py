from collections import Counter


def pytest_terminal_summary(terminalreporter):
    """Endless programs are skipped, so say how many the differential test did compare."""
    reports = terminalreporter.stats.get("passed", ())
    counts = Counter(
        value for report in reports for key, value in report.user_properties if key == "compared"
    )
    if counts:
        each = ", ".join(f"{name} {count}" for name, count in sorted(counts.items()))
        terminalreporter.write_line(f"Csmith programs that printed the same: {counts.total()} ({each})")
