def short(output):
    return len(output) < 10
