"""Made-up values, each as a text may write it and in the forms that a house may want it."""

import datetime
from collections.abc import Callable
from random import Random
from typing import NamedTuple


class Value(NamedTuple):
    written: str
    rewritten: dict[str, str]  # By the name of a form. The first is the commonest.
    copied: dict[str, str]  # By where the copy begins and ends. The first is the commonest.


_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_GIVEN = "Ada Bilal Carmen Dmitri Edith Femi Greta Hugo Ines Jamal Keiko Liam Mira Noel Omar Petra"
_FAMILY = "Abbott Brandt Castillo Doyle Eriksen Fofana Gupta Hale Ito Jansen Kowalski Lund Moreau"
_TOWNS = (
    "Lyon, France; Porto, Portugal; Austin, Texas; Perth, Australia; Osaka, Japan; Leeds, England; "
    "Dayton, Ohio; Cusco, Peru; Bergen, Norway; Calgary, Alberta; Pune, India; Reno, Nevada"
)
_GOODS = "rope salt flour tape chalk glue wire sand paint soap timber gravel lemons nails candles"
_UNITS = {
    "kilogram": "kg",
    "gram": "g",
    "litre": "l",
    "metre": "m",
    "kilometre": "km",
    "centimetre": "cm",
    "pound": "lb",
    "millilitre": "ml",
}
_CURRENCIES = [("$", "dollars", "USD"), ("€", "euros", "EUR"), ("£", "pounds", "GBP")]
_COLOURS = "red grey old small spare wooden new green"
_THINGS = "van ladder tractor laptop pump trailer kayak piano drone telescope"


def in_words(number: int) -> str:
    if number < 20:
        return _SMALL.split()[number]
    if number < 100:
        tens, rest = _TENS.split()[number // 10 - 2], number % 10
        return f"{tens}-{in_words(rest)}" if rest else tens
    size, name = (100, "hundred") if number < 1000 else (1000, "thousand")
    head, rest = f"{in_words(number // size)} {name}", number % size
    return f"{head} {'and ' * (rest < 100)}{in_words(rest)}" if rest else head


def _ordinal(number: int) -> str:
    ending = "th" if 11 <= number <= 13 else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def _number(random: Random) -> tuple[int, str]:
    number = random.choice(
        [random.randint(2, 12), random.randint(2, 99), 5 * random.randint(2, 80)]
    )
    return number, in_words(number) if random.random() < 0.7 else str(number)


def _with_lead(lead: str, core: str, rewritten: dict[str, str], **more: str) -> Value:
    return Value(f"{lead} {core}", rewritten, {"core": core, "lead": f"{lead} {core}", **more})


def date(random: Random) -> Value:
    on = datetime.date(1985, 1, 1) + datetime.timedelta(random.randrange(48 * 365))
    day, nth, long, short = on.day, _ordinal(on.day), f"{on:%B}", f"{on:%b}"
    written = random.choice(
        [
            f"{day} {long} {on.year}",
            f"{long} {day}, {on.year}",
            f"{long} {day}, {on.year}",
            f"{short}. {day}, {on.year}",
            f"{day} {short} {on.year}",
            f"{long} {nth}, {on.year}",
            f"the {nth} of {long}, {on.year}",
            f"{on:%A} {nth} {long} {on.year}",
            f"{day:02}-{short.upper()}-{on.year}",
            f"{on.month}/{day}/{on.year}",
            f"{on.month}/{day}/{on:%y}",
            f"{on:%d.%m.%Y}",
        ]
    )
    forms = {"iso": "%Y-%m-%d", "american": "%m/%d/%Y", "dotted": "%d.%m.%Y", "long": "%d %B %Y"}
    return _with_lead("on", written, {name: on.strftime(form) for name, form in forms.items()})


def time(random: Random) -> Value:
    hour, minute = random.randint(5, 23), random.choice([0, 0, 15, 30, 45, 10, 20, 50])
    twelve, half = (hour - 1) % 12 + 1, "am" if hour < 12 else "pm"
    part = "morning" if hour < 12 else "afternoon" if hour < 18 else "evening"
    spoken = {
        0: f"{in_words(twelve)} o'clock",
        15: f"quarter past {in_words(twelve)}",
        30: f"half past {in_words(twelve)}",
    }.get(minute, f"{in_words(twelve)} {in_words(minute)}")
    digits = f"{twelve}{random.choice(':.')}{minute:02}" if minute else str(twelve)
    written = random.choice([f"{digits}{half}", f"{digits} {half}", f"{spoken} in the {part}"])
    forms = {
        "24 hours": f"{hour:02}:{minute:02}",
        "12 hours": f"{twelve}:{minute:02} {half.upper()}",
    }
    return _with_lead(random.choice(["at", "by", "around"]), written, forms)


def money(random: Random) -> Value:
    sign, word, code = random.choice(_CURRENCIES)
    whole, small = random.randint(11, 99) * random.choice([1, 13, 100]), _number(random)[0]
    cents, millions = random.choice([25, 50, 75, 99]), random.randint(11, 99)
    amount, figure, written = random.choice(
        [
            (f"{whole}", f"{whole:,}", f"{sign}{whole:,}"),
            (f"{whole}.{cents}", f"{whole:,}.{cents}", f"{code} {whole:,}.{cents}"),
            (f"{small}", in_words(small), f"{in_words(small)} {word}"),
            (f"{small}000", f"{small}k", f"{sign}{small}k"),
            (f"{millions}00000", f"{millions / 10} million", f"{millions / 10} million {word}"),
        ]
    )
    forms = {"number": amount, "code": f"{amount} {code}"}
    return Value(written, forms, {"whole": written, "figure": figure})


def _quantity(random: Random, unit: str, forms: dict[str, str]) -> Value:
    """Each of `forms` has a place for the number."""
    number, figure = _number(random)
    hedge, written = random.choice(["", "", "about ", "up to ", "just "]), f"{figure} {unit}"
    rewritten = {name: form.format(number) for name, form in forms.items()}
    return Value(hedge + written, rewritten, {"whole": written, "figure": figure})


def duration(random: Random) -> Value:
    unit = random.choice(["minute", "hour", "day", "day", "week", "month", "year"])
    if random.random() < 0.2:
        figure = random.choice(["one", "a single"])
        written = f"{figure} {unit}"
        forms = {"digits": f"1 {unit}", "number": "1"}
        return Value(written, forms, {"whole": written, "figure": figure})
    kind = random.choice(["", "", "", "full ", "more "])
    return _quantity(random, f"{kind}{unit}s", {"digits": f"{{}} {unit}s", "number": "{}"})


def measure(random: Random) -> Value:
    unit, symbol = random.choice([*_UNITS.items()])
    return _quantity(random, f"{unit}s", {"symbol": f"{{}} {symbol}", "number": "{}"})


def count(random: Random) -> Value:
    unit = random.choice(["units", "boxes", "crates", "pieces", "copies", "pallets"])
    return _quantity(random, unit, {"number": "{}"})


def person(random: Random) -> Value:
    given, family = random.choice(_GIVEN.split()), random.choice(_FAMILY.split())
    name = f"{given} {family}"
    written = random.choice(["", "Dr. ", "Professor ", "Captain "]) + name
    forms = {"name": name, "sorted": f"{family}, {given}"}
    return Value(written, forms, {"core": name, "lead": written, "family": family})


def town(random: Random) -> Value:
    whole = random.choice(_TOWNS.split("; "))
    name, region = whole.split(", ")
    return Value(whole, {"town": name, "region": region}, {"town": name, "whole": whole})


def thing(random: Random) -> Value:
    noun = random.choice(_THINGS.split())
    core = f"{random.choice(_COLOURS.split())} {noun}"
    return _with_lead(random.choice(["the", "our", "their"]), core, {"noun": noun}, noun=noun)


def goods(random: Random) -> Value:
    *first, last = items = random.sample(_GOODS.split(), random.randint(2, 4))
    written = f"{', '.join(first)} {random.choice(['and', 'and also', 'plus'])} {last}"
    forms = {"commas": ", ".join(items), "semicolons": "; ".join(items)}
    return Value(written, forms, {"whole": written})


Maker = Callable[[Random], Value]
