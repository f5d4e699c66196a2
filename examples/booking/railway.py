"""The agent's tools: a made-up timetable and booking system."""

import random


def search_trains(origin, destination, day):
    rng = random.Random(f"{origin} {destination} {day}")
    fares = rng.sample(range(20, 120, 2), 3)
    return [{"train": f"R{rng.randrange(100, 1000)}", "fare": fare} for fare in fares]


def book_train(train):
    return {"booked": train}


def get_booking(reference):
    rng = random.Random(reference)
    return {"fare": rng.randrange(20, 120, 2), "type": rng.choice(["standard", "flexible"])}


def change_day(reference, day):
    return {"reference": reference, "day": day}


def refund(reference, euros):
    return {"reference": reference, "refunded": euros}
