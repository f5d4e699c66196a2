def look_up(key):
    return "yes"
