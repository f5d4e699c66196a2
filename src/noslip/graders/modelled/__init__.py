"""Graders that ask a model."""

UNCERTIFIED = "judge_uncertified"  # the kind of notice that stops a run

KINDS = {
    "cascade": "noslip.graders.modelled.cascade:cascade",
    "entails": "noslip.graders.modelled.reference:entails",
    "judge": "noslip.graders.modelled.judge:judge",
    "similar": "noslip.graders.modelled.reference:similar",
}
