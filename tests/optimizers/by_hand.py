"""Reference implementations of the algorithms, as NumPy loops over single agents.

Each takes a `Replay`, which gives it the same random numbers as the real optimizer, and runs until
`BudgetSpent` is raised. The constants are repeated here so that a wrong one in the source is found.
"""

import math
from collections import Counter

import numpy as np
from scipy import stats


class BudgetSpent(Exception):
    """The budget is used up."""


class Replay:
    """Supplies draws and costs, and records the batches and the branches that were taken."""

    def __init__(self, cost, draw, first, budget):
        self.cost, self.draw, self.first, self.budget = cost, draw, first, budget
        self.asks, self.spent, self.branches = [], 0, Counter()

    def draws(self):
        return self.draw(self.spent)

    def progress(self):
        return self.spent / self.budget

    def evaluate(self, points):
        """Returns the points, clipped to the cube, and their costs."""
        points = np.clip(points, 0, 1)[: self.budget - self.spent]
        self.asks.append(points.copy())
        self.spent += len(points)
        if self.spent == self.budget:
            raise BudgetSpent
        costs = self.cost(points)
        return points, np.where(np.isfinite(costs), costs, np.inf)

    def count_branch(self, branch):
        self.branches[branch] += 1


def random(run):
    run.evaluate(run.first)
    while True:
        run.evaluate(run.draws())


def eaho(run):
    def draws(costs):
        finite, drawn = [cost for cost in costs if cost < np.inf], run.draws()
        if not finite or min(finite) < 0 or max(finite) == 0:
            run.count_branch("no ratio")
            return drawn
        best, worst, mean = min(finite), max(finite), np.mean(finite)
        ratio = np.full(len(costs), best * mean / (worst * mean))
        return drawn._replace(u=ratio, r=ratio)

    aho(run, draws)


def aho(run, draws=None):
    draws = draws or (lambda costs: run.draws())
    x, costs = run.evaluate(run.first)
    unbeaten = [0] * len(x)
    while True:
        drawn = draws(costs)
        prey, shot = zip(
            *(archerfish_prey(run, x[i], drawn, i) for i in range(len(x))), strict=True
        )
        prey, prey_costs = run.evaluate(prey)
        drawn, moves = draws(costs), {}
        for i in range(len(x)):
            met = [j for j in range(len(x)) if shot[j]] + ([] if shot[i] else [i])
            best = min(met, key=lambda j: prey_costs[j])
            unbeaten[i] += len(met)
            if prey_costs[best] < costs[i]:
                run.count_branch("own pull" if best == i else "other's pull")
                moves[i] = x[i] + math.exp(-(math.dist(prey[best], x[i]) ** 2)) * (
                    prey[best] - x[i]
                )
            elif unbeaten[i] >= x.size:
                run.count_branch("flight")
                moves[i] = x[i] + drawn.r[i] * drawn.g[i] / abs(drawn.h[i]) ** (2 / 3)
        if not moves:
            run.count_branch("no move")
            continue
        for i, point, cost in zip(moves, *run.evaluate([*moves.values()]), strict=True):
            x[i], costs[i], unbeaten[i] = point, cost, 0


def archerfish_prey(run, point, drawn, i):
    angle = drawn.sign[i] * drawn.u[i] * math.pi
    shot = not 15 <= abs(math.degrees(angle)) <= 165
    run.count_branch("shot" if shot else "jump")
    prey = point + drawn.eps[i]
    prey[drawn.k[i]] += 0.01 * math.sin(2 * angle)
    if not shot:
        prey[drawn.m[i]] += 0.01 * math.sin(angle) ** 2
    return prey, shot


def geo(run):
    x, memory_costs = run.evaluate(run.first)
    memories = x.copy()
    while True:
        drawn, t = run.draws(), run.progress()
        for i in range(len(x)):
            attack = memories[drawn.prey[i]] - x[i]
            x[i] += drawn.r1[i] * (0.5 + 1.5 * t) * attack
            run.count_branch("attack" if attack.any() else "at its prey")
            if attack.any() and len(attack) > 1:
                plane = np.linalg.svd(attack[None])[2][1:]
                cruise = plane.T @ plane @ drawn.direction[i]
                x[i] += (
                    drawn.r2[i] * (1 - t / 2) * math.hypot(*attack) * cruise / math.hypot(*cruise)
                )
        x, costs = run.evaluate(x)
        keep_better(memories, memory_costs, x, costs)


def gto(run):
    x, costs = run.evaluate(run.first)
    g = x.copy()
    while True:
        drawn = run.draws()
        c_factor = (math.cos(2 * drawn.c_factor) + 1) * (1 - run.progress())
        l_factor = c_factor * drawn.l_factor
        g, new = run.evaluate(
            [explore(run, x, g, c_factor, l_factor, drawn, i) for i in range(len(x))]
        )
        keep_better(x, costs, g, new)
        drawn, best = run.draws(), x[np.argmin(costs)]
        moves = [exploit(run, x[i], best, g, c_factor, l_factor, drawn, i) for i in range(len(x))]
        g, new = run.evaluate(moves)
        keep_better(x, costs, g, new)


def explore(run, x, g, c_factor, l_factor, drawn, i):
    if drawn.migrate[i]:
        run.count_branch("migrate")
        return drawn.fresh[i]
    if drawn.coin[i]:
        run.count_branch("to another")
        return (drawn.r[i] - c_factor) * x[drawn.a[i]] + l_factor * (c_factor * drawn.z[i]) * x[i]
    run.count_branch("to a known place")
    return (
        x[i] - l_factor**2 * (x[i] - g[drawn.a[i]]) - l_factor * drawn.r[i] * (x[i] - g[drawn.b[i]])
    )


def exploit(run, point, best, g, c_factor, l_factor, drawn, i):
    if c_factor >= 0.8:
        run.count_branch("follow")
        return point + l_factor * abs(sum(g) / len(g)) * (point - best)
    run.count_branch("vector" if drawn.coin[i] else "scalar")
    e = drawn.e[i] if drawn.coin[i] else drawn.e[i, 0]
    return best - (2 * drawn.r[i] - 1) * (best - point) * 3 * e


def hsoa(run):
    x, costs = run.evaluate(run.first)
    mu, archive, displaced = 0.5, {}, 0
    while True:
        for operators in (hunt, rivalry):
            order = sorted(range(len(x)), key=costs.__getitem__)
            x, costs, drawn = x[order], costs[order], run.draws()
            below = stats.cauchy.cdf(0, mu, 0.1)
            steps = np.minimum(stats.cauchy.ppf(below + drawn.step * (1 - below), mu, 0.1), 1)
            moves, wins = operators(run, x, [*archive.values()], steps, drawn), []
            for i, point, cost in zip(moves, *run.evaluate([*moves.values()]), strict=True):
                if cost < costs[i]:
                    wins += [(costs[i] - cost, steps[i])] if costs[i] < np.inf else []
                    archive[displaced % len(x)], displaced = x[i].copy(), displaced + 1
                    x[i], costs[i] = point, cost
            run.count_branch("gain" if wins else "no gain")
            if wins:
                mu = sum(w * f**2 for w, f in wins) / sum(w * f for w, f in wins)


def hunt(run, x, archive, steps, drawn):
    moves, members = {}, [*x, *archive]
    for i, f in enumerate(steps):
        if i < len(x) // 2:
            member = int(drawn.member[i] * len(members))
            run.count_branch("archive" if member >= len(x) else "population")
            moves[i] = x[0] + f * (x[drawn.fish[i]] - members[member])
        else:
            moves[i] = x[i] + f * (x[drawn.top[i]] - x[i] + x[drawn.a[i]] - x[drawn.b[i]])
    return moves


def rivalry(run, x, archive, steps, drawn):
    pairs = {i: (i, drawn.stronger[i]) for i in range(1, len(x) // 2)}
    pairs[len(x) - 1] = drawn.squid[-1], drawn.top[-1]
    return {i: (1 - steps[i]) * x[a] + steps[i] * x[b] for i, (a, b) in pairs.items()}


def keep_better(points, costs, offers, offer_costs):
    for i in range(len(points)):
        if offer_costs[i] < costs[i]:
            points[i], costs[i] = offers[i], offer_costs[i]
