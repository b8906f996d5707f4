"""Names the tests that were skipped. pytest's own summary names only the line that skipped them."""

from collections import defaultdict


def pytest_terminal_summary(terminalreporter):
    tests_by_reason = defaultdict(set)
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        tests_by_reason[reason].add(report.nodeid.partition("[")[0])
    for reason, tests in sorted(tests_by_reason.items()):
        terminalreporter.section(f"not run: {reason}", sep="-")
        for test in sorted(tests):
            terminalreporter.line(test)
