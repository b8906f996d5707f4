"""Orders the tests, and names those that were skipped."""

from collections import defaultdict


def pytest_collection_modifyitems(items):
    """These take minutes, and at the end they would leave the other workers idle."""
    items.sort(key=lambda item: item.originalname != "test_two_nodes")


def pytest_terminal_summary(terminalreporter):
    """pytest's own summary names only the line that skipped a test."""
    tests_by_reason = defaultdict(set)
    for report in terminalreporter.stats.get("skipped", []):
        reason = report.longrepr[2].removeprefix("Skipped: ")
        tests_by_reason[reason].add(report.nodeid.partition("[")[0])
    for reason, tests in sorted(tests_by_reason.items()):
        terminalreporter.section(f"not run: {reason}", sep="-")
        for test in sorted(tests):
            terminalreporter.line(test)
