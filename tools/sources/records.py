"""Made-up lines of forms and reminders. Their fields have hundreds of names, so that a source
rewrites a value for what it is, and not for the few names that it has met."""

from random import Random

from tools.sources import values
from tools.sources.notes import Note

_EVENTS = (
    "inspection audit launch review interview hearing exam election wedding repair survey refund "
    "order shipment enrolment release filing deposit transfer visit trial upgrade recall auction "
    "permit licence loan course sale vote test service claim report demolition approval warranty"
)
_NAMES = {  # Each has a place for an event.
    values.date: ["{} date", "{} date", "date of the {}", "{} deadline", "{} day"],
    values.time: ["{} time", "time of the {}", "{} hour"],
    values.money: ["{} fee", "cost of the {}", "{} budget", "{} total"],
    values.duration: ["{} period", "length of the {}", "{} delay", "wait for the {}"],
    values.measure: ["{} size", "{} limit"],
    values.count: ["{} count", "{} quota"],
    values.person: ["{} contact", "head of the {}"],
    values.town: ["{} site", "place of the {}"],
    values.goods: ["{} supplies", "items for the {}"],
}
_STATED = [
    "{Name}: {value}",
    "{Event}: {value}",
    "The {name} is {value}",
    "We agreed on {value} as the {name}",
    "Note that the {name} has changed to {value}",
    "For the {event}, {owner} wrote down {value}",
]
_DATED = [
    "The {event} takes place {value}",
    "{owner} must finish the {event} before {value}",
    "The {event} for {owner} was held on {value}",
    "From {value} onwards, the {event} applies",
    "{owner} has until {value} for the {event}",
]
_OWNERS = (
    "Harlow Mills|the county|Unit 4B|Ms. Adeyemi|Northgate School|the board|case 7731|R. Silva"
)
_ASKING = ["What is the {name}?", "What is the {name}?", "{Name}?", "Find the {name}."]


def record(make: values.Maker, has_field: bool, random: Random) -> Note:
    makers = [make, *random.choices([make, random.choice([*_NAMES])], k=random.choice([0, 1, 1]))]
    makers += [random.choice([*_NAMES])] * (len(makers) == 1 and not has_field)
    fields, lines = [], []
    for maker, event in zip(makers, random.sample(_EVENTS.split(), len(makers)), strict=True):
        name, value = random.choice(_NAMES[maker]).format(event), maker(random)
        words = {"name": name, "Name": name.capitalize(), "event": event, "Event": event.title()}
        text = value.copied["core"] if maker in (values.date, values.time) else value.written
        line = random.choice(_STATED + _DATED * (maker is values.date))
        line = line.format(**words, value=text, owner=random.choice(_OWNERS.split("|")))
        fields.append((words, value))
        lines.append(line[0].upper() + line[1:])
    (words, value), shown = fields[0], lines[not has_field :]
    shown += [f"Ref. {random.randint(100, 99999)}"] * (random.random() < 0.3)
    context = random.choice([". ", ". ", " / "]).join(random.sample(shown, len(shown)))
    question = random.choice(_ASKING + ["When is the {event}?"] * (make is values.date))
    return Note(question.format(**words), context, value if has_field else None)
