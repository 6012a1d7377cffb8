"""Made-up notes with a few fields each, and a question for one field. They are model-written."""

from random import Random
from typing import NamedTuple

from tools.sources.values import (
    Maker,
    Value,
    count,
    date,
    duration,
    goods,
    measure,
    money,
    person,
    thing,
    time,
    town,
)


class Field(NamedTuple):
    name: str
    make: Maker
    question: str
    clauses: str  # Ways to state it, with | between them.


SCENES = [
    [
        Field(
            "shipping date",
            date,
            "When did it ship?",
            "the freight left port {}|we loaded the ship {}",
        ),
        Field(
            "arrival date", date, "When does it arrive?", "it should dock {}|customs expects it {}"
        ),
        Field(
            "weight", measure, "How big is the load?", "the load comes to {}|the cargo measures {}"
        ),
        Field("quantity", count, "How many were sent?", "the hold has {}|{} are on board"),
        Field("destination", town, "Where is it going?", "it is bound for {}|the last stop is {}"),
        Field("origin", town, "Where is it from?", "it set out from {}|the cargo comes from {}"),
        Field(
            "transit time",
            duration,
            "How long is the voyage?",
            "the crossing takes {}|allow {} at sea",
        ),
        Field("cargo", goods, "What is on board?", "it carries {}|the manifest lists {}"),
    ],
    [
        Field(
            "date of birth",
            date,
            "When was the patient born?",
            "the patient was born {}|birth recorded {}",
        ),
        Field(
            "admission date",
            date,
            "When was the patient admitted?",
            "she was admitted {}|he came in {}",
        ),
        Field("dose", measure, "How much was given?", "we gave {}|the dose was raised to {}"),
        Field(
            "length of treatment",
            duration,
            "How long is the treatment?",
            "treatment lasts {}|keep taking it for {}",
        ),
        Field(
            "length of symptoms",
            duration,
            "How long were there symptoms?",
            "the cough has gone on for {}|in pain for {}",
        ),
        Field("doctor", person, "Who treated the patient?", "seen by {}|{} signed the chart"),
        Field(
            "time of the scan",
            time,
            "When is the scan?",
            "the scan starts {}|radiology wants her {}",
        ),
    ],
    [
        Field(
            "hiring date", date, "When was she hired?", "she joined us {}|her first shift was {}"
        ),
        Field(
            "leaving date", date, "When did she leave?", "she retired {}|her badge was returned {}"
        ),
        Field("salary", money, "What is she paid?", "she earns {}|her pay was set at {}"),
        Field(
            "bonus",
            money,
            "How large is the bonus?",
            "a bonus of {} was approved|she got {} on top",
        ),
        Field("manager", person, "Who is her manager?", "she reports to {}|{} leads her team"),
        Field(
            "mentor", person, "Who trained her?", "{} showed her the ropes|she was trained by {}"
        ),
        Field(
            "leave",
            duration,
            "How much leave is left?",
            "she has {} of holiday left|{} off are still owed",
        ),
        Field(
            "office",
            town,
            "Where does she work?",
            "her desk is in {}|she moved to our branch in {}",
        ),
    ],
    [
        Field(
            "start of the outage",
            time,
            "When did it fail?",
            "the alarm went off {}|power was lost {}",
        ),
        Field(
            "end of the outage",
            time,
            "When was it back?",
            "all was running again {}|we had it fixed {}",
        ),
        Field(
            "date of the incident",
            date,
            "On which day did it happen?",
            "this happened {}|logged {}",
        ),
        Field("downtime", duration, "How long was it down?", "work stopped for {}|we lost {}"),
        Field("damaged item", thing, "What was damaged?", "water got into {}|{} was wrecked"),
        Field(
            "repair cost",
            money,
            "What did the repair cost?",
            "mending it cost {}|the mechanic charged {}",
        ),
        Field("witness", person, "Who saw it?", "{} saw it happen|we took a statement from {}"),
        Field("parts needed", goods, "What is needed?", "we still need {}|please bring {}"),
    ],
    [
        Field(
            "opening date",
            date,
            "When does the show open?",
            "the exhibition opens {}|first showing {}",
        ),
        Field(
            "closing date",
            date,
            "When does the show close?",
            "it comes down {}|the last visitors are let in {}",
        ),
        Field(
            "time of the tour",
            time,
            "When is the tour?",
            "a guided walk sets off {}|meet the guide {}",
        ),
        Field(
            "insured value",
            money,
            "What is it insured for?",
            "it is insured for {}|the insurer values it at {}",
        ),
        Field("sale price", money, "What did it sell for?", "it fetched {}|the hammer fell at {}"),
        Field("lender", person, "Who lent it?", "on loan from {}|{} kindly lent it"),
        Field("main exhibit", thing, "What is on show?", "the star is {}|{} stands in the hall"),
        Field(
            "print run",
            count,
            "How many were printed?",
            "the printer made {}|{} came off the press",
        ),
    ],
    [
        Field("sowing date", date, "When was it sown?", "the barley went in {}|sown {}"),
        Field(
            "harvest date", date, "When was it harvested?", "we cut the field {}|harvest began {}"
        ),
        Field("yield", count, "How much was picked?", "the pickers filled {}|we brought in {}"),
        Field("losses", count, "How much was lost?", "frost ruined {}|{} went mouldy"),
        Field(
            "drying time",
            duration,
            "How long must it dry?",
            "it has to dry for {}|leave it in the barn for {}",
        ),
        Field(
            "feed used", measure, "How much feed was used?", "the herd got through {}|feed used: {}"
        ),
        Field(
            "borrowed equipment",
            thing,
            "What was borrowed?",
            "the neighbours took {}|we lent out {}",
        ),
        Field("supplies bought", goods, "What was bought?", "at the market we got {}|bought {}"),
        Field("market", town, "Where is it sold?", "it all goes to a buyer in {}|sold in {}"),
    ],
]
FIELDS = [(field, scene) for scene in SCENES for field in scene]

_ASKING = ["What is the {}?", "What is the {}?", "Give the {}.", "{}?"]
_JOINS = [". ", ". ", ", and ", "; ", ", but "]


class Note(NamedTuple):
    question: str
    context: str
    value: Value | None  # None where the note lacks the field.


def note(make: Maker, has_field: bool, random: Random) -> Note:
    """It often has another value of the same kind, so the question has to be read."""
    asked, scene = random.choice([pair for pair in FIELDS if pair[0].make is make])
    others = [field for field in scene if field is not asked]
    alike = [field for field in others if field.make is make and random.random() < 0.6]
    fields = [*dict.fromkeys([*alike, *random.sample(others, 2)])][: random.choice([1, 1, 2])]
    values = {field: field.make(random) for field in [*fields, *[asked] * has_field]}
    context = ""
    for field in random.sample([*values], len(values)):
        clause = random.choice(field.clauses.split("|")).format(values[field].written)
        join = random.choice(_JOINS) if context else ""
        context += join + (_capital(clause) if join in ("", ". ") else clause)
    question = random.choice([asked.question, random.choice(_ASKING).format(asked.name)])
    return Note(_capital(question), f"{context}.", values.get(asked))


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
