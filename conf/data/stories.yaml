# The phrases of the `word` and `heads-and-legs` tasks. A step either relates a new person to the last one, or
# changes what the last one has.
en:
  space: " "
  names: [Mia, Omar, Lena, Raj, Sofia, Ben, Aiko, Tom, Nadia, Carlos, Ruth, Kofi, Ivy, Hugo, Zara, Paul]
  things: [apples, marbles, stickers, books, shells, pencils, stamps, cookies, coins, cards]
  start:
    - "{name} has {value} {things}."
    - "{name} starts the day with {value} {things}."
    - "There are {value} {things} in {name}'s bag."
  now: "Now {name} has {value} {things}."
  relate:
    "+": ["{name} has {operand} more {things} than {parent}.", "{name} owns {operand} {things} more than {parent} does."]
    "-": ["{name} has {operand} fewer {things} than {parent}.", "{name} is {operand} {things} short of what {parent} has."]
    "*": ["{name} has {operand} times as many {things} as {parent}.", "{name} owns {operand} times the number that {parent} has."]
    "/": ["{parent}'s {things} would fill {operand} equal boxes, and {name} has as many as such a box holds."]
  change:
    "+": ["Then {name} buys {operand} more.", "Later, {name} finds another {operand} {things}.", "A neighbour gives {name} {operand} more {things}."]
    "-": ["Then {name} loses {operand} of them.", "Later, {name} sells {operand} {things}.", "After that, {name} gives away {operand} {things}."]
    "*": ["After a trade, {name} has {operand} times as many as before."]
    "/": ["Then {name} splits them into {operand} equal piles and keeps just a single pile."]
  aside:
    - "{name} is {value} years old."
    - "{name} lives {value} minutes from the market."
    - "The bus that {name} takes has {value} seats."
  ask: ["How many {things} does {name} have now?", "How many {things} does {name} end up with?"]
  working: "{name} has {before} {sign} {operand} = {value} {things}."
  farm:
    ask:
      - "A farm keeps chickens and rabbits. Together they have {heads} heads and {legs} legs. How many {kind} are there?"
      - "In a yard of chickens and rabbits, someone counts {heads} heads and {legs} legs. How many {kind} are in the yard?"
    kinds: [rabbits, chickens]
    working:
      - "If all were chickens, there would be {a} * {b} = {value} legs."
      - "That leaves {a} - {b} = {value} extra legs."
      - "So there are {a} / {b} = {value} rabbits."
      - "That leaves {a} - {b} = {value} chickens."
zh:
  space: ""
  names: [小明, 小红, 小刚, 小丽, 小华, 小军, 小芳, 小杰, 小雨, 小龙, 小梅, 小强]
  things: [苹果, 橘子, 气球, 鸡蛋, 贝壳, 弹珠, 包子, 桃子]
  start: ["{name}有{value}个{things}。", "{name}的篮子里装着{value}个{things}。"]
  now: "现在{name}有{value}个{things}。"
  relate:
    "+": ["{name}比{parent}多{operand}个{things}。", "{name}的{things}比{parent}的多{operand}个。"]
    "-": ["{name}比{parent}少{operand}个{things}。", "{name}的{things}比{parent}的少{operand}个。"]
    "*": ["{name}的{things}是{parent}的{operand}倍。"]
    "/": ["把{parent}的{things}平均分成{operand}份，每份正好是{name}的个数。"]
  change:
    "+": ["后来{name}又买了{operand}个。", "邻居又送给{name}{operand}个{things}。"]
    "-": ["后来{name}丢了{operand}个。", "接着{name}卖掉了{operand}个{things}。"]
    "*": ["交换之后，{name}的{things}变成原来的{operand}倍。"]
    "/": ["接着{name}把它们平均分成{operand}堆，只留下其中的某堆。"]
  aside: ["{name}今年{value}岁。", "{name}走到市场要{value}分钟。", "{name}坐的公交车有{value}个座位。"]
  ask: ["{name}现在有多少个{things}？", "最后{name}有几个{things}？"]
  working: "{name}有 {before} {sign} {operand} = {value} 个{things}。"
  farm:
    ask:
      - "笼子里有鸡和兔，共有{heads}个头、{legs}条腿。{kind}有多少只？"
      - "院子里养着鸡和兔，数头有{heads}个，数腿有{legs}条。{kind}有几只？"
    kinds: [兔, 鸡]
    working:
      - "假设全是鸡，应有 {a} * {b} = {value} 条腿。"
      - "多出 {a} - {b} = {value} 条腿。"
      - "所以兔有 {a} / {b} = {value} 只。"
      - "鸡有 {a} - {b} = {value} 只。"
