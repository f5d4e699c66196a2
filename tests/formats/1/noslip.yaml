models:
  judge:
    provider: openai
    model: test-1
    base_url: ${JUDGE_URL}
    price:
      input: 1
      output: 2
suites:
  main:
    dataset: cases.jsonl
    agent:
      python: agent:run
      recording: tools.json
      tools:
        look_up:
          replaces: tools:look_up
    graders:
      correct:
        type: equals
      short:
        type: python
        value: checks:short
      safe:
        type: regex
        value: secret
        negate: true
      good:
        type: judge
        model: judge
        rubric: correctness
        calibration:
          cases: labelled.jsonl
    gates:
    - type: regression
      metric: correct
    - type: never
      metric: safe
tiers:
  nightly:
    repeats: 2
