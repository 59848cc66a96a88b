"""Population-based optimisers from the papers that qhar reimplements as baselines: QWSA, FHO and iSSO.

Each is an infinite generator with an ask-and-tell protocol, which `qhar.search.minimise` drives: it yields a
candidate of shape (n_dimensions,) in the box [-0.5, 0.5]ⁿ, and is sent that candidate's objective value.
Lower values are better. The box is centred because some update rules are not translation invariant.

All three take the same arguments:

- `initial_population`: the first candidates to evaluate, of shape (population_size, n_dimensions).
- `budget`: the total number of evaluations. It sets the step size schedule; the caller stops the generator.
- `rng`: the only source of randomness.

Each docstring maps the paper's terms to the standard ones, and says where the code departs from the paper.
"""

import math
from collections.abc import Generator
from itertools import count

import numpy as np

BOX_HALF_WIDTH = 0.5

type CandidateGenerator = Generator[np.ndarray, float]


def propose_water_strider_candidates(
    initial_population: np.ndarray, budget: int, rng: np.random.Generator
) -> CandidateGenerator:
    """Yield the candidates of the Quantum Water Strider Algorithm (QWSA).

    Each iteration ranks the population and splits it round-robin into groups ("territories") of two members,
    with a third in one group if the size is odd. The worst member of each group (the "keystone") is replaced
    by the first of these candidates that improves on it, or else by the last:

    1. "Mating": a Laplace sample around a random mix of its personal best and the global best. The scale is
       β times its distance from the mean personal best, where β falls from 1 to 0.5 over the `budget`. This
       is the paper's Eq. 7; its Eq. 8 prints one formula for both cases.
    2. "Feeding": a random step from that candidate towards the global best.
    3. "Death": a uniform sample from the group's bounding box.

    Steps 2 and 3 follow the paper's Algorithm 1, which we have not checked against the original Water
    Strider paper.
    """
    population, values = yield from _evaluate_population(initial_population)
    personal_bests, personal_best_values = population.copy(), values.copy()
    evaluation_count, dimension_count = population.shape
    group_count = max(len(population) // 2, 1)
    while True:
        ranking = np.argsort(values, kind="stable")
        for group in (ranking[offset::group_count] for offset in range(group_count)):
            worst_index, global_best = group[-1], personal_bests[personal_best_values.argmin()]
            mix_weights, quantiles = rng.random((2, dimension_count))
            beta = 1 - 0.5 * evaluation_count / budget
            step_size = beta * np.abs(personal_bests.mean(axis=0) - population[worst_index])
            candidate = mix_weights * personal_bests[worst_index] + (1 - mix_weights) * global_best
            candidate += rng.choice([-1, 1], dimension_count) * step_size * -np.log1p(-quantiles)
            for step in ("sample", "approach_best", "reinitialize"):
                if step == "approach_best":
                    candidate = candidate + 2 * rng.random(dimension_count) * (global_best - candidate)
                elif step == "reinitialize":
                    candidate = rng.uniform(population[group].min(axis=0), population[group].max(axis=0))
                candidate = candidate.clip(-BOX_HALF_WIDTH, BOX_HALF_WIDTH)
                value = yield candidate
                evaluation_count += 1
                if value < values[worst_index]:
                    break
            population[worst_index], values[worst_index] = candidate, value
            if value < personal_best_values[worst_index]:
                personal_bests[worst_index], personal_best_values[worst_index] = candidate, value


def propose_fire_hawk_candidates(
    initial_population: np.ndarray, budget: int, rng: np.random.Generator
) -> CandidateGenerator:
    """Yield the candidates of the Fire Hawk Optimizer (FHO), which does not use `budget`.

    In each iteration the best members, a random number from one to a fifth of the population, are leaders
    ("hawks") and the others are followers ("prey"). Each leader in turn takes a random number of the nearest
    unassigned followers as its group ("territory"); here the last leader takes all that remain. With each
    `r` a new uniform number in [0, 1), the candidates are:

        for a leader:     leader + r * global best - r * random leader
        for a follower:   follower + r * its leader - r * mean of its group
                          follower + r * random leader - r * mean of all followers

    The best of the population and the candidates together form the next population (elitist selection).
    """
    population, values = yield from _evaluate_population(initial_population)
    while True:
        ranking = np.argsort(values, kind="stable")[: len(initial_population)]
        population, values = population[ranking], values[ranking]
        leaders, followers = np.split(population, [rng.integers(math.ceil(len(population) / 5)) + 1])
        unassigned, candidates = followers, []
        for index, leader in enumerate(leaders):
            candidates.append(leader + rng.random() * population[0] - rng.random() * rng.choice(leaders))
            unassigned = unassigned[np.argsort(np.linalg.norm(unassigned - leader, axis=1), kind="stable")]
            takes_all = index == len(leaders) - 1 or len(unassigned) == 0
            group_size = len(unassigned) if takes_all else rng.integers(len(unassigned)) + 1
            group, unassigned = np.split(unassigned, [group_size])
            for follower in group:
                candidates += [
                    follower + rng.random() * leader - rng.random() * group.mean(axis=0),
                    follower + rng.random() * rng.choice(leaders) - rng.random() * followers.mean(axis=0),
                ]
        offspring, offspring_values = yield from _evaluate_population(np.array(candidates))
        population, values = np.vstack([population, offspring]), np.r_[values, offspring_values]


def propose_white_shark_candidates(
    initial_population: np.ndarray, budget: int, rng: np.random.Generator
) -> CandidateGenerator:
    """Yield the candidates of the White Shark Optimizer, with the constants of the iSSO paper.

    This is a variant of particle swarm optimisation with a constriction factor. In each iteration, every
    member ("shark") accelerates towards the global best and towards a random member's personal best. It then
    moves by its velocity or, with a probability that grows over the iterations, stays. With a much smaller
    probability, it is then averaged with a point near the global best and rescaled ("schooling").

    The acceleration coefficient `tau` of iSSO (improved Shark Smell Optimization), 2.145, would make the
    constriction factor complex, so it is doubled.
    """
    min_acceleration, max_acceleration, tau = 0.14, 1.35, 2 * 2.145
    # A member moves by `velocity / frequency`, and `jump_rate` scales the probability of schooling.
    min_frequency, max_frequency, jump_rate = 0.03, 0.31, 0.002
    constriction = 2 / abs(2 - tau - np.sqrt(tau**2 - 4 * tau))
    frequency = min_frequency + (max_frequency - min_frequency) / (max_frequency + min_frequency)
    population, values = yield from _evaluate_population(initial_population)
    personal_bests, personal_best_values = population.copy(), values.copy()
    velocities = np.zeros_like(population)
    iteration_count, mask_shape = budget / len(population), (len(population), 1)
    for iteration in count(1):
        global_best = personal_bests[personal_best_values.argmin()]
        boost = (max_acceleration - min_acceleration) * np.exp(-((4 * iteration / iteration_count) ** 2))
        velocities += (max_acceleration + boost) * rng.random(population.shape) * (global_best - population)
        velocities += (
            (min_acceleration + boost)
            * rng.random(population.shape)
            * (rng.choice(personal_bests, len(population)) - population)
        )
        velocities *= constriction
        # The probability is 1 / (6.25 + exp(...)), whose exponential would overflow for a large budget.
        log_stay_probability = -np.logaddexp(np.log(6.25), (iteration_count / 2 - iteration) / 100)
        stay_mask = np.log(1 - rng.random(mask_shape)) < log_stay_probability
        population = np.where(stay_mask, population, population + velocities / frequency)
        r1, r2, r3, r4 = 1 - rng.random((4, *population.shape))  # in (0, 1], since r4 is a divisor
        near_best = global_best + r1 * np.abs(r2 * (global_best - population)) * np.sign(r3 - 0.5)
        jump_mask = rng.random(mask_shape) < 1 - np.exp(-jump_rate * iteration / iteration_count)
        population, values = yield from _evaluate_population(
            np.where(jump_mask, (population + near_best) / (2 * r4), population)
        )
        improved = values < personal_best_values
        personal_bests[improved], personal_best_values[improved] = population[improved], values[improved]


def _evaluate_population(
    population: np.ndarray,
) -> Generator[np.ndarray, float, tuple[np.ndarray, np.ndarray]]:
    """Yield each row of `population`, clipped to the box; return those rows and their objective values."""
    population, values = population.clip(-BOX_HALF_WIDTH, BOX_HALF_WIDTH), np.empty(len(population))
    for index, candidate in enumerate(population):
        values[index] = yield candidate
    return population, values
