"""The kinds of grader. To add one, write its function in this folder and list it here.

A kind is a function from its options and a `GraderContext` to a `Check` (see graders/base.py).
"""

from noslip.config.registry import Registry

KINDS = Registry(
    "noslip.graders",
    {
        "equals": "noslip.graders.kinds.text:equals",
        "contains": "noslip.graders.kinds.text:contains",
        "icontains": "noslip.graders.kinds.text:contains",
        "contains-any": "noslip.graders.kinds.text:contains",
        "icontains-any": "noslip.graders.kinds.text:contains",
        "contains-all": "noslip.graders.kinds.text:contains",
        "icontains-all": "noslip.graders.kinds.text:contains",
        "starts-with": "noslip.graders.kinds.text:starts_with",
        "regex": "noslip.graders.kinds.regex_match:matches",
        "levenshtein": "noslip.graders.kinds.overlap:levenshtein",
        "token-f1": "noslip.graders.kinds.overlap:token_f1",
        "numeric-match": "noslip.graders.kinds.numeric:numeric_match",
        "choice": "noslip.graders.kinds.choice:choice",
        "is-json": "noslip.graders.kinds.json_schema:json_schema",
        "contains-json": "noslip.graders.kinds.json_schema:json_schema",
        "json-match": "noslip.graders.kinds.json_match:json_match",
        "sql-equivalent": "noslip.graders.kinds.sql:sql_equivalent",
        "no-pii": "noslip.graders.kinds.leaks:no_pii",
        "no-secrets": "noslip.graders.kinds.leaks:no_secrets",
        "citations": "noslip.graders.kinds.citations:citations",
        "retrieval-recall": "noslip.graders.kinds.retrieval:retrieval",
        "retrieval-precision": "noslip.graders.kinds.retrieval:retrieval",
        "retrieval-mrr": "noslip.graders.kinds.retrieval:retrieval",
        "trajectory:tool-used": "noslip.graders.kinds.tool_calls:tool_used",
        "trajectory:tool-sequence": "noslip.graders.kinds.tool_calls:tool_sequence",
        "trajectory:tool-args-match": "noslip.graders.kinds.tool_calls:tool_args_match",
        "tool-call-f1": "noslip.graders.kinds.tool_calls:tool_call_f1",
        "trajectory:step-count": "noslip.graders.kinds.trajectory:step_count",
        "trajectory:no-loop": "noslip.graders.kinds.trajectory:no_loop",
        "trajectory:final-state": "noslip.graders.kinds.json_match:json_match",
        "all": "noslip.graders.kinds.combined:all_or_any",
        "any": "noslip.graders.kinds.combined:all_or_any",
        "weighted": "noslip.graders.kinds.combined:weighted",
        "python": "noslip.graders.kinds.python:python_grader",
        "judge": "noslip.graders.kinds.judge:judge",
        "cascade": "noslip.graders.kinds.cascade:cascade",
        "similar": "noslip.graders.kinds.semantic:similar",
        "entails": "noslip.graders.kinds.semantic:entails",
    },
)
