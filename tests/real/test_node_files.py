"""What Node reports of the files that a command agent loads."""

import pytest

from support.watching import WORDS, check_kind, promoted, skipped

pytestmark = pytest.mark.real

ES_MODULE = "lib/tools.mjs", "export default '{}'"
PROGRAMS = {
    "require": (
        "agent.cjs",
        "console.log(require('./lib/too' + 'ls'))",
        ("lib/tools.js", "module.exports = '{}'"),
    ),
    "import": ("agent.mjs", "import a from './lib/tools.mjs'; console.log(a)", ES_MODULE),
    "import()": ("a.cjs", "import('./lib/tools.mjs').then(m => console.log(m.default))", ES_MODULE),
    "read": (
        "agent.mjs",
        "import {readFileSync} from 'node:fs'\n"
        "console.log(readFileSync(new URL('words.md', import.meta.url), 'utf8'))",
        WORDS,
    ),
    "stream": (
        "agent.js",
        "require('fs').createReadStream('words.md').pipe(process.stdout)",
        WORDS,
    ),
}


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_file_that_node_loads_counts_and_no_other(project, program):
    name, source, answer = PROGRAMS[program]
    check_kind(project, ({"command": ["node", name]}, {name: source}, answer), observed=True)


def test_a_child_of_node_may_have_read_anything(project):
    source = "console.log(String(require('child_process').execSync('cat words.md')))"
    check_kind(project, ({"command": ["node", "a.js"]}, {"a.js": source}, WORDS), observed=False)


def test_a_new_file_that_require_finds_first_counts(project):
    files, answer = {"a.js": "console.log(require('./lib'))"}, "module.exports = '{}'"
    promoted(project, {"command": ["node", "a.js"]}, files, ("lib/index.js", answer))
    project.write("unrelated.js", "")
    assert skipped(project)
    project.write("lib.js", answer.format("nay"))
    assert not skipped(project)
