def prompt(length, seed=0):
    return [(7 * index + 31 * seed * (index + 1)) % 251 for index in range(length)]


def generate(tenant, tokens, count=4, **options):
    return tenant.generate(tokens, max_new_tokens=count, ignore_eos=True, logprobs=3, **options)


def bits(generation):
    return [(piece.token, piece.logprob, piece.top_logprobs) for piece in generation]


def finished(tenant, tokens, count=4, **options):
    generation = generate(tenant, tokens, count, **options)
    generation.bits = bits(generation)
    generation.tokens = [token for token, *_ in generation.bits]
    return generation
