"""Made-up documents with planted copies and benchmark items."""

ITEMS = [
    " ".join(f"q{item}w{word}" for word in range(length)) for item, length in enumerate([20, 9, 5])
]


def made_up_rows(rng, count):
    """About one in seven is an exact copy, as many are near ones, and a few quote an item."""
    rows = []
    for number in range(count):
        text = " ".join(f"w{rng.randrange(999)}" for _ in range(rng.choice([2, 40, 40, 60])))
        chance = rng.random()
        if rows and chance < 0.3:
            text = rng.choice(rows)["text"] + ("" if chance < 0.15 else " More.")
        elif chance > 0.92:
            text += f" ({rng.choice(ITEMS).upper()})"
        rows.append({"text": text, "score": rng.randrange(1, 6), "id": number})
    return rows
