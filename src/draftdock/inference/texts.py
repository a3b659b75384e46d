"""The texts that a model is run on: one paragraph in seven languages, and some code.

They were written for this project, so no model has learnt them by heart. Only their starts are used.
"""

PARAGRAPH = {
    "English": "The village stands at the mouth of a river, and for many years most of the people "
    "who lived there worked on fishing boats. When the new bridge was built, it became possible to "
    "reach the city in less than an hour. Young families began to move in, the school opened again, "
    "and a small market now takes place every Saturday morning. Not everyone is happy about the "
    "change. Houses have become more expensive, and in the summer it is hard to find a place to park. "
    "The council has promised to ask the residents what they think before it makes a decision.",
    "German": "Das Dorf liegt an der Mündung eines Flusses, und viele Jahre lang arbeiteten die "
    "meisten Menschen, die dort lebten, auf Fischerbooten. Als die neue Brücke gebaut wurde, konnte "
    "man die Stadt in weniger als einer Stunde erreichen. Junge Familien zogen zu, die Schule wurde "
    "wieder geöffnet, und jeden Samstagmorgen findet nun ein kleiner Markt statt. Nicht alle freuen "
    "sich über die Veränderung. Die Häuser sind teurer geworden, und im Sommer ist es schwer, einen "
    "Parkplatz zu finden. Der Gemeinderat hat versprochen, die Einwohner nach ihrer Meinung zu "
    "fragen, bevor er eine Entscheidung trifft.",
    "Spanish": "El pueblo está en la desembocadura de un río, y durante muchos años la mayoría de "
    "las personas que vivían allí trabajaban en barcos de pesca. Cuando se construyó el nuevo "
    "puente, fue posible llegar a la ciudad en menos de una hora. Empezaron a llegar familias "
    "jóvenes, la escuela volvió a abrir y ahora hay un pequeño mercado todos los sábados por la "
    "mañana. No todos están contentos con el cambio. Las casas son más caras, y en verano es difícil "
    "encontrar un lugar para aparcar. El ayuntamiento ha prometido preguntar a los vecinos qué "
    "piensan antes de tomar una decisión.",
    "Russian": "Деревня стоит в устье реки, и много лет большинство её жителей работало на рыбацких "
    "лодках. Когда построили новый мост, до города стало можно добраться меньше чем за час. Сюда "
    "начали переезжать молодые семьи, снова открылась школа, и теперь каждую субботу по утрам "
    "работает небольшой рынок. Не все рады этим переменам. Дома стали дороже, а летом трудно найти "
    "место для парковки. Местный совет пообещал спросить мнение жителей, прежде чем принимать решение.",
    "Arabic": "تقع القرية عند مصب النهر، ولسنوات طويلة كان معظم سكانها يعملون على قوارب الصيد. "
    "وعندما تم بناء الجسر الجديد، أصبح من الممكن الوصول إلى المدينة في أقل من ساعة. بدأت العائلات "
    "الشابة بالانتقال إليها، وفتحت المدرسة أبوابها من جديد، ويقام الآن سوق صغير صباح كل يوم سبت. "
    "ليس الجميع سعداء بهذا التغيير. فقد أصبحت المنازل أغلى، وفي الصيف يصعب العثور على مكان لوقوف "
    "السيارات. وقد وعد المجلس بأن يسأل السكان عن رأيهم قبل أن يتخذ قراره.",
    "Chinese": "这个村子位于一条河的入海口，多年来，住在这里的大多数人都在渔船上工作。新的大桥建成以后，"
    "不到一个小时就可以到达城里。年轻的家庭开始搬到这里，学校重新开学了，现在每个星期六的上午还有一个"
    "小型集市。并不是所有人都对这种变化感到高兴。房子越来越贵，到了夏天，很难找到停车的地方。"
    "村委会已经承诺，在作出决定之前，会先听取居民的意见。",
    "Japanese": "その村は川の河口にあり、長い間、そこに住む人の多くは漁船で働いていました。"
    "新しい橋ができると、一時間もかからずに町へ行けるようになりました。若い家族が引っ越してくるようになり、"
    "学校も再開され、今では毎週土曜日の朝に小さな市場が開かれています。誰もがこの変化を喜んでいるわけでは"
    "ありません。家の値段は高くなり、夏には車を止める場所を見つけるのも大変です。"
    "村議会は、決定を下す前に住民の意見を聞くと約束しました。",
}

CODE = '''def late_boats(log, curfew, grace=15):
    """Names of the boats that came back after the curfew, worst first."""
    delays = {}
    for entry in log:
        if entry.kind != "arrival":
            continue
        minutes = entry.time - curfew
        if minutes > grace:
            delays[entry.boat] = max(minutes, delays.get(entry.boat, 0))
    ranked = sorted(delays.items(), key=lambda item: item[1], reverse=True)
    return [name for name, minutes in ranked]
'''

# Some chat models predict plain text badly. They are also scored on the paragraph as a reply.
REQUEST = "Write a paragraph about a fishing village that got a bridge."
