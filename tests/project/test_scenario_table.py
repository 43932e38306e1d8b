"""Every test that tests/scenarios.md names exists."""

import re
import unittest

from project import ROOT

TESTS = ROOT / "tests"
FOLDERS = {".rs": ROOT / "bindings/rust/tests"}
DECLARATIONS = {
    ".cpp": r'^TEST_CASE\(\s*"([^"]+)"',
    ".py": r"^def (test_\w+)\(",
    ".rs": r"^#\[test\]\nfn (\w+)\(",
}


def citations(text):
    """Pairs of a file and a test's name, which is "" where the whole program is the test."""
    return re.findall(r"`([\w/]+\.\w+)(?:: ([^`]+))?`", text)


def exists(file, name):
    suffix = file[file.rindex(".") :]
    path = FOLDERS.get(suffix, TESTS) / file
    if not path.is_file():
        return False
    return not name or name in re.findall(DECLARATIONS[suffix], path.read_text("utf-8"), re.M)


def rows():
    """The cells of each line of each table, less the headings."""
    lines = (TESTS / "scenarios.md").read_text("utf-8").splitlines()
    body = [line for line in lines if re.match(r"\| (?!Scenario \|)", line)]
    return [line.strip("| ").split(" | ") for line in body]


class ScenarioTable(unittest.TestCase):
    def test_each_scenario_names_tests_that_exist_and_says_where_they_run(self):
        self.assertTrue(rows())
        for scenario, tests, where in rows():
            with self.subTest(scenario=scenario):
                self.assertEqual(len(citations(tests)), len(tests.split("<br>")))
                self.assertEqual([each for each in citations(tests) if not exists(*each)], [])
                self.assertRegex(where, r"^(both|simulator|GPU)\b")

    def test_the_check_sees_a_missing_file_or_test(self):
        text = "`api/absent.cpp`, `api/pool.cpp: a trim`, `api/faults.rs: fault_of`"
        self.assertEqual([exists(*each) for each in citations(text)], [False] * 3)


if __name__ == "__main__":
    unittest.main()
