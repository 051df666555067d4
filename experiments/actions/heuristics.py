"""The usual rule for each public simulator. Each reads the simulator, and gives an action."""

import numpy as np
from scipy.stats import poisson

DEMAND = 20  # the mean of a period's, in all three supply chains


def network_base_stock(env, cover):
    """Each node orders up to `cover` times its demand over a lead time, from all suppliers."""
    network = env.network
    graph = network.graph

    def demand_at(node):
        if node in network.market:
            return DEMAND
        return sum(demand_at(buyer) / graph.in_degree(buyer) for buyer in graph.successors(node))

    orders = np.zeros(len(network.reorder_links))
    for node in network.main_nodes:
        links = list(graph.in_edges(node))
        places = [network.reorder_map[link] for link in links]
        position = env.inventory[env.period, network.node_map[node]]
        position += env.pipeline[env.period, places].sum()
        if node in network.retail and env.period:
            position -= env.standing_backlog[env.period - 1].sum()
        lead_time = np.mean([network.lead_times[link] for link in links])
        level = cover * demand_at(node) * (lead_time + 1)
        orders[places] = max(level - position, 0) / len(links)
    return orders


def serial_base_stock(env, cover):
    """Each stage orders up to `cover` times the demand over its lead time."""
    position = env.I[env.period] + env.T[env.period]
    if env.period:
        backlog = env.B[env.period - 1]
        position += backlog[1:] - backlog[:-1]  # what it is owed, less what it owes
    levels = cover * DEMAND * (env.lead_time + 1)
    return np.clip(np.rint(levels - position), 0, env.supply_capacity).astype(np.int16)


def critical_fractile(env, cover):
    """The newsvendor's order. This simulator charges a whole order's cost for each unit left."""
    underage = env.price + env.k
    overage = env.cost * env.mu + env.h
    return np.float32([cover * poisson.ppf(underage / (underage + overage), env.mu)])


def best_fit(env, cover):
    """The fullest open bin that has room, or else a new one."""
    levels = range(env.bin_capacity - env.item_size, 0, -1)
    return next((level for level in levels if env.bin_levels[level]), 0)


def first_fit(env, cover):
    """The first machine that has room."""
    return int(env.state["action_mask"].argmax())
