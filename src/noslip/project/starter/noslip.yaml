# yaml-language-server: $schema=evals/noslip.schema.json
suites:
  support:
    dataset: evals/cases.csv
    agent:
      python: evals/starter_agent.py:route   # or my_package.agent:run, or command: [node, agent.js]
    graders:
      correct: {type: equals}                # against each case's `expected`
      no_card: {type: regex, value: '\d{16}', negate: true}
    gates:
      - {type: floor, metric: correct, min: 0.70}
      - {type: regression, metric: correct}  # starts to guard after the first `noslip promote`
      - {type: never, metric: no_card}
