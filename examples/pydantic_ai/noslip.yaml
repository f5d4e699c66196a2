# pip install -r requirements.txt, set OPENAI_API_KEY, and then: noslip run
suites:
  orders:
    dataset: cases.jsonl
    agent:
      python: agent:run
      meter: true
      budget: {steps: 4}
      tools:
        order_status:
          replaces: agent:order_status    # the shop is never called
          error: There is no such order.  # unless a case says otherwise
    graders:
      correct: {type: icontains}

tiers:
  nightly: {repeats: 2, budget: {tokens: 100000}}
