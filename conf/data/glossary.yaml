# A report links to these, and `make findings` writes docs/glossary.md from them.
# `words` is a pattern for where a sentence uses the term, and `columns` are the table headings that show it.
ablation:
  means: Replacing what some heads write by its mean over other problems, or by what they write on another problem. A step is broken if its right tokens are then no longer the likeliest.
  words: '[Aa]blat(?:ion|ing|ed)'
  columns: [broken, set, need.k]
accuracy bound:
  means: What the accuracy would be if every output that was cut off had been right.
  columns: [accuracy bound]
accuracy under an edit:
  means: The share of results whose right tokens are still the likeliest, when the trace is replayed with the edit.
  columns: [layers.accuracy]
accuracy:
  means: The share of problems that were answered rightly. An output that was cut off, or has no answer to read, counts as wrong.
  columns: [accuracy]
activation patching:
  means: Running a problem with some of its activations taken from a twin, to see how much of the twin's answer follows.
  words: '[Aa]ctivation patching|[Pp]atch(?:ing|ed)?(?! back)'
attention knockout:
  means: Stopping some positions from attending to some tokens.
  words: knockout
attribution:
  means: An estimate of what an edit would do, from one backward pass. A screen uses it to choose what is then really edited.
  words: '[Aa]ttribution|screen'
AUROC:
  means: The chance that a signal ranks a case of the kind sought above one of the other kind. One half is chance, and 1 is perfect.
  words: AUROC
  columns: [auroc, length auroc]
back-patching:
  means: Putting a later layer's state into an earlier layer, at the same token, which gives the model more layers to use it in.
  words: '[Bb]ack-patching'
budget:
  means: The most tokens that a thought may have before an answer is forced.
  words: budget
  columns: [budget, budget.rule]
chance:
  means: The accuracy of always giving the commonest answer.
  words: (?:above|over|beats|to) chance
commitment:
  means: The model commits to its answer at the step from which that answer's forced probability stays above one half.
  words: commits? to its (?:own )?answer
copying control:
  means: A task that needs copying and no reasoning. For a layer it is the same problem with its answer stated. For a head it is the same trace with a word in place of each number.
  words: copying
  columns: [words, beyond copying]
cut off:
  means: An output that reached the cap on tokens before it ended. It has no answer.
  words: cut off
  columns: [cut off]
depth:
  means: The number of steps in the longest chain of a problem in which each step needs the one before.
  words: '(?<!relative )depth'
  columns: [depth]
early answer:
  means: The answer that is forced when only a share of the steps is kept, and the rest is cut or replaced by filler. Same is how often it is the final one.
  columns: [early.rest, early.share, same]
early exit:
  means: Closing a thought before the model would. A cap does so at a fixed number of tokens, and any other rule by answers that are forced on the way. Each is set against a cap of the same mean cost.
  words: early exit|an? (?:fixed )?cap
  columns: [exit.rule, setting, tokens saved, cap accuracy]
edit:
  means: A change to an activation, made while the model reads or writes a trace.
effect:
  means: The fall in the log-probability of the right tokens when a part of the model is edited, in nats a result.
  columns: [layers.effect]
entropy:
  means: How unsure the model is of its next token. It is the sum of −p log p over the whole vocabulary, in nats, before any temperature.
  words: '[Ee]ntropy'
  columns: [entropy]
excess:
  means: What an edit costs on the problems, less what it costs on the copying control. Each cost is a share of that task's margin over chance. So 1 is an edit that ruins the reasoning and spares the copying. In the depth analysis, it is how much more a step costs when the answer needs it.
  words: excess
  columns: [excess]
family:
  means: The problems that ask about one program, such as a problem and its twins. They are not independent, so an interval counts them once.
first computation:
  means: The first time that a value stands in a trace as the result of an operation. Later times are restatements, which only copy it.
  words: first computations?|restatements?
forced answer:
  means: What the model answers when its trace is cut after some step and the answer is asked for at once.
  words: '[Ff]orced'
gain:
  means: The accuracy under one condition less that under another, on the same problems.
  columns: [gain, gain over think, change, difference, lead]
head:
  means: One of a layer's attention heads. L24H10 is head 10 of layer 24, both counted from 0.
  words: 'L\d+H\d+'
health scores:
  means: Four popular scores of a trace. RIC is for how complete its chain looks, CDR for the delay before its first token, MCI for how well three viewpoints agree, and PS2R for its share of steps that only imitate reasoning. Each comes with proposed bands, outside which a trace is flagged.
  words: RIC|CDR|MCI|PS2R
  columns: [health.score, health.mean, flagged, bands]
held out:
  means: Problems that played no part in training the model, or in choosing the head, layer or threshold that is being reported.
  words: held[- ]out
hop:
  means: One step on the chain that leads to the answer. A block reads a hop when it takes the hop's operand from where it is stated. The hop arrives when its effect reaches the position that answers.
  words: hops?
  columns: [hop, read, arrives]
interval:
  means: The range in brackets, which holds the true value 95 times in 100. It allows for the choice of problems, and n is the number of those.
  words: interval
  columns: [n]
KL:
  means: How far the edited model's next-token distribution is from the unedited one's, as the Kullback–Leibler divergence in nats.
  columns: [kl]
layer:
  means: One block of the transformer, with its attention and its MLP, counted from 0. To skip it is to hand its input on as its output.
  words: '[Ss]kipp(?:ing|ed)|blocks?'
length:
  means: The number of steps that a problem states, whether or not its answer needs them.
  words: (?:with|fixed|mere|Only) length
limit:
  means: The depth at which accuracy falls through halfway from chance to 100%. It may lie beyond the tested depths, or under them. The deepest tested depth above that line is said to hold.
  words: limit|gives out
  columns: [limit, held, status]
log-odds:
  means: The logarithm of p / (1 − p), for a probability p.
  words: log-odds
logit difference:
  means: How much likelier the model finds the twin's answer than the problem's own, in nats.
  words: logit difference
logit lens:
  means: The next-token distribution that a layer's residual would give if it were the last layer.
  words: logit lens
lost probability:
  means: The share of the right tokens' probability that goes when a block is skipped, for computed values and for copied ones. A block is needed if the difference is clear and at least 5%.
  columns: [lost, copying lost, needed.difference, needed]
margin:
  means: How much likelier the model finds the right answer than another, in nats. For a problem the other is its twin's answer, and for a layer's effect it is a guess.
  words: margin
middle value:
  means: The value that the last step of a chain starts from. The deadline is the last layer at which patching it in mends half as many wrong answers as at its best.
  words: middle value|deadline
mode:
  means: A way of asking. In direct the model answers at once, in one pass. In think it writes steps after worked examples. In native its own thinking block is on.
  columns: [mode]
named head:
  means: A head that tracks the needed number strongly on the problems that choose heads, and is confirmed on held-out ones.
  words: named heads?
  columns: [heads.named]
nat:
  means: The unit of a natural logarithm. To lose one nat is to keep 37% of a probability.
  words: nats
one pass:
  means: Answering at once, with no steps written. All the reasoning must then fit in the model's layers.
  words: '[Oo]ne[- ]pass'
pass@k:
  means: The chance that any of k samples is right. A vote takes their commonest answer.
  words: pass@\w+
  columns: [samples.k, pass at k, vote]
perplexity:
  means: The exponential of the mean surprise at each token of some plain text. Lower is better.
  words: perplexity
  columns: [perplexity]
pilot:
  means: A few problems of their own, asked first, by which the rest of a run is placed and sized.
  words: pilot
position matched:
  means: A head's tracking once each number's distance, recency and kind are allowed for. It is zero for a head that goes only by those. A head is significant if this passes a test with false discoveries held to 5%, and q is the least such rate at which it would.
  words: distance and recency matched|by position
  columns: [matched, q, significant]
probe:
  means: A linear classifier that is fitted to read a value from the residual stream. It shows that the value is there, and not that the model uses it.
  words: (?<!reasoning-)probes?
reader:
  means: A function that sees one kind of activation inside the model, and keeps what it needs of it. What it keeps is a reading.
recipe:
  means: A number format for each matrix, with the bits that it takes a weight.
  columns: [format, bits, matrices, share of weights]
relative depth:
  means: A layer's place in the model, from 0 at the input to 1 at the output. Use it to compare models of different sizes.
  words: relative depths?
  columns: [relative depth]
removal:
  means: Taking blocks out of the model, at every position. A skip spares the worked examples and the first token, and can cost far less.
  words: remov(?:al|ing|ed)
  columns: [removed, order, over greedy, same token, length change, cut off change]
replay:
  means: Running a finished trace through the model again, to read or edit its activations. The tokens stay as they were.
  words: replay(?:ed|ing)
rescue:
  means: An intervention that turns a wrong one-pass answer right. Its sham is an intervention of the same size that supplies nothing of use.
  words: sham
  columns: [intervention, rescued, sham]
role:
  means: What a step does, such as planning, computing or checking, by rules on its words.
  words: roles?
selectivity:
  means: A head's attention on numbers, needed or not, beyond what their count and distance would give.
  columns: [heads.numbers]
settling:
  means: The answer has settled at the first step from which every forced answer is the final one.
  words: answer (?:settles|has settled)
  columns: [settled tokens, stated tokens]
shortcut solver:
  means: A rule that answers without following the chain, such as giving the first constant.
  words: shortcut solvers?
tokens:
  means: The mean number of tokens that the model generated for a problem, with any that a mode threw away.
  columns: [tokens]
trace:
  means: A prompt, and what the model wrote after it. A thinking model's trace has a thought, and then a reply. Its verdict is right, wrong, cut off or ungraded.
  columns: [id, verdict]
tracking score:
  means: A head's attention on the number that a step needs, less its mean attention on the other numbers in view. It is taken at each use. Focus is this score for the top heads together.
  words: tracks?|tracking|focus
  columns: [heads.score, from question, from trace, focus]
twin:
  means: The same problem with one operand changed, and so with another answer. A shallow twin has the same length and answer, but needs fewer of its steps.
  words: twins?
  columns: [form]
unparsed:
  means: The share of outputs that ended with no answer that the grader could read.
  columns: [unparsed]
use:
  means: A position at which the model is about to write a number that it must fetch from the question or from its own earlier steps.
warning:
  means: A signal, such as a trace's mean entropy, that may predict a wrong answer or the first wrong step.
  columns: [predicts, signal]
wording:
  means: One way to lay a problem out, with its own worked examples.
  words: wordings?
  columns: [wording]
