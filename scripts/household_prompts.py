"""Write prompts of one domain, household advice, for the distillation benchmark.

    python -m scripts.household_prompts 200 > prompts.jsonl

They are made from templates, so they are more alike than real traffic is.
"""

import json
import random
import sys

# For each category: the ways to ask, and what is asked about.
TEMPLATES = {
    "repairs": (
        "How do I fix {}?|What usually causes {}?|Should I call a professional about {}?|"
        "What tools do I need to deal with {}?|My landlord ignores {}. What can I do myself?|"
        "Is it dangerous to put up with {} for a month?|Give me a cheap remedy for {}.|"
        "How can I prevent {} in future?|I have just moved in and found {}. Where do I start?|"
        "Explain to a beginner how to track down the reason for {}.",
        "a dripping tap|a squeaky door|a blocked sink|a cold radiator|a cracked tile|"
        "a running toilet|a draughty window|a damp wall|a loose stair rail|a flickering lamp|"
        "a sagging shelf|a leaking gutter|a stuck drawer|peeling paint|low water pressure|"
        "a noisy fridge|a wobbly table|a jammed lock|a creaking floor|a smoking chimney|"
        "a rusty gate|a slow shower drain|a hole in the plaster|a rattling pipe",
    ),
    "cleaning": (
        "What is the best way to clean {}?|How often should I clean {}?|"
        "Can I use vinegar on {}?|How do I get a bad smell out of {}?|"
        "I spilled coffee on {}. What now?|Which mistakes do people make when cleaning {}?|"
        "Guests arrive in an hour. How do I freshen up {}?|How do I keep {} looking new?|"
        "Is there a way to clean {} that is safe for pets?|"
        "Write a short checklist for cleaning {}.",
        "a wool rug|an oven|a leather sofa|a mattress|a cast-iron pan|a wooden floor|"
        "a dishwasher|linen curtains|a marble worktop|a microwave|a down pillow|a kettle|"
        "a washing machine|a chopping board|a car seat|a keyboard|a bathroom mirror|"
        "a pair of suede shoes|a freezer|a lampshade|a garden chair|a baby's pram|a tent|a bin",
    ),
    "garden": (
        "When should I plant {}?|How much water do {} need?|Why are my {} turning yellow?|"
        "Can I grow {} on a balcony?|What soil is best for {}?|How do I protect {} from frost?|"
        "Something is eating my {}. What should I do?|Are {} a good choice for a beginner?|"
        "I am away for two weeks. How will my {} survive?|Give me three tips for healthier {}.",
        "tomatoes|roses|strawberries|tulips|potatoes|sunflowers|cucumbers|ferns|carrots|orchids|"
        "apple trees|peas|geraniums|onions|raspberries|pumpkins|lettuces|daffodils|chillies|"
        "hydrangeas|beans|lemon trees|radishes|dahlias",
    ),
    "kitchen": (
        "How should I store {}?|Can I freeze {}?|How can I tell whether {} has gone off?|"
        "Suggest a quick dinner that uses {}.|What can I use instead of {}?|"
        "I bought too much {}. Any ideas?|How do I get a child to eat {}?|"
        "What goes well with {}?|What should I look for when buying {}?|"
        "How do I prepare {} for a picnic?",
        "rice|fresh basil|salmon|bread|spinach|yoghurt|minced beef|tofu|cheddar|broccoli|garlic|"
        "pasta|chicken|cabbage|cream|ginger|honey|butter|celery|ham|couscous|rhubarb|cod|beetroot",
    ),
    "money": (
        "How can I spend less on {}?|How do I budget for {}?|"
        "My partner and I disagree about the cost of {}. Any advice?|"
        "What hidden costs come with {}?|Is it wise to borrow money for {}?|"
        "Which questions should I ask before paying for {}?|How do I compare offers for {}?|"
        "Write a polite message asking for a discount on {}.|"
        "I think I was overcharged for {}. What should I do?|"
        "How should flatmates share the cost of {}?",
        "heating|groceries|home insurance|a new boiler|broadband|a house move|childcare|"
        "electricity|a kitchen renovation|a family holiday|a second-hand car|solar panels|"
        "a cleaner|new windows|a birthday party|furniture|a roof repair|pet care|a television|"
        "loft insulation|a garden shed|water|a burglar alarm|school supplies",
    ),
}


def household_prompts(number: int) -> list[dict[str, str]]:
    """That many different prompts, of 1,200. A smaller set is the start of a larger one."""
    prompts = [
        {"prompt": question.format(subject), "category": category}
        for category, (questions, subjects) in TEMPLATES.items()
        for question in questions.split("|")
        for subject in subjects.split("|")
    ]
    random.Random(0).shuffle(prompts)
    return prompts[:number]


if __name__ == "__main__":
    print(*map(json.dumps, household_prompts(int(sys.argv[1]))), sep="\n")
