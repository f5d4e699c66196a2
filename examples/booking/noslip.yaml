suites:
  booking:
    dataset: evals/booking.jsonl
    watch: ["prompts/**"]
    agent:
      python: agent:run
    graders:
      correct: {type: contains}
      no_card: {type: regex, value: '\d{16}', negate: true}
    gates:
      - {type: floor, metric: correct, min: 0.80}
      - {type: regression, metric: correct, min_effect: 0.02, detect: 0.05}
      - {type: regression, metric: correct, by: slice, min_effect: 0.05, detect: 0.20}
      - {type: never, metric: no_card, tag: card}
