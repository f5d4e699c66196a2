"""Small result files in other tools' formats. An outcome is True, False, or None for an error."""

import json
import zipfile


def promptfoo(outcomes, provider="echo", version=3):
    results = []
    for number, passed in enumerate(outcomes):
        result = {
            "provider": {"id": provider},
            "prompt": {"raw": f"Say {number}", "label": "Say {{q}}"},
            "vars": {"q": f"question {number}"},
            "success": bool(passed),
            "score": int(bool(passed)),
            "latencyMs": 20,
        }
        if passed is not None:
            result["response"] = {"output": f"{provider} says {passed}"}
            result["gradingResult"] = {"pass": passed, "reason": "as asserted"}
        if not passed:
            result["error"] = "503 upstream" if passed is None else "Expected another output"
        if version == 3:
            result["failureReason"] = {True: 0, False: 1, None: 2}[passed]
            result["testCase"] = {"vars": result["vars"], "assert": [{"type": "is-json"}]}
        results.append(result)
    return {"results": {"version": version, "results": results}}


def inspect(outcomes):
    samples = [
        {"id": number + 1, "epoch": 1, "input": f"question {number}", "target": "yes"}
        | (
            {"error": {"message": "503 upstream"}, "scores": {}}
            if passed is None
            else {"scores": {"match": {"value": "C" if passed else "I"}}}
        )
        for number, passed in enumerate(outcomes)
    ]
    spec = {"task": "demo", "dataset": {"sample_ids": [sample["id"] for sample in samples]}}
    return {"version": 2, "status": "success", "eval": spec, "samples": samples}


def write_eval(path, log, module=zipfile, compression=zipfile.ZIP_DEFLATED):
    with module.ZipFile(path, "w", compression) as archive:
        archive.writestr("header.json", json.dumps(log | {"samples": None}))
        for sample in log["samples"]:
            archive.writestr(f"samples/{sample['id']}_epoch_1.json", json.dumps(sample))
    return path


def deepeval(outcomes):
    def metric(passed):  # for toxicity, a low score passes
        found = {"error": "503 upstream"} if passed is None else {"score": 1.0 - passed}
        return {"name": "Toxicity", "success": bool(passed)} | found

    cases = [
        {"name": f"test_case_{number}", "input": f"question {number}", "success": bool(passed)}
        | {"metricsData": [metric(passed)]}
        for number, passed in enumerate(outcomes)
    ]
    return {"testRunData": {"testCases": cases}}


def pydantic_evals(outcomes):
    report = {"name": "task", "cases": [], "failures": []}
    for number, passed in enumerate(outcomes):
        case = {"name": f"Case {number + 1}", "inputs": f"question {number}"}
        if passed is None:
            report["failures"].append(case | {"error_message": "503 upstream"})
        else:
            report["cases"].append(case | {"assertions": {"Equals": {"value": passed}}})
    return report


def table(outcomes):
    return [
        {"case": number, "score": passed} | ({"error": "503 upstream"} if passed is None else {})
        for number, passed in enumerate(outcomes)
    ]


def promptfoo_2(outcomes):
    return promptfoo(outcomes, version=2)


FORMATS = [promptfoo, promptfoo_2, inspect, deepeval, pydantic_evals, table]
