import tools


def run(number):
    return tools.look_up(number % 2) if number >= 6 else "no"
