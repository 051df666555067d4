"""The tasks of the stored runs. Those runs name them, so none may ever change or move."""

import gymnasium
import numpy as np
import pandas as pd
from gymnasium import spaces

LENGTH = 10


class Payer(gymnasium.Env):
    """Each step earns obs[0] times its action. `pays` says how those earnings are paid."""

    observation_space = spaces.Box(-1, 1, (2,), np.float64)
    action_space = spaces.Discrete(2)

    def __init__(self, pays):
        self.pays = pays

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.earned = []
        return self.draw(), {}

    def draw(self):
        self.obs = self.np_random.uniform(-1, 1, 2)
        return self.obs

    def step(self, action):
        self.earned.append(self.obs[0] * (2 * action - 1))
        ended = len(self.earned) == LENGTH
        reward = float(self.reward(action, ended))
        return self.draw(), reward, ended, False, {}

    def reward(self, action, ended):
        lump = sum(self.earned) if ended else 0.0
        luck = self.np_random.choice([-1.0, 1.0])
        if self.pays == "with costs":
            return lump - 0.01 - 0.1 * action
        if self.pays == "at a lag":
            if ended:
                return sum(self.earned[-4:])
            return self.earned[-4] if len(self.earned) > 3 else 0.0
        if self.pays == "among luck":
            return lump if ended else luck
        return luck


class Debtor(Payer):
    """Pays an episode's earnings to its last step, 25 steps later."""

    def __init__(self):
        super().__init__("afterwards")
        self.debts = []

    def step(self, action):
        obs, _, ended, truncated, _ = super().step(action)
        self.debts = [(ago + 1, amount) for ago, amount in self.debts]
        if ended:
            self.debts.append((0, float(sum(self.earned))))
        due = [debt for debt in self.debts if debt[0] == 25]
        self.debts = [debt for debt in self.debts if debt[0] < 25]
        return obs, 0.0, ended, truncated, {"pending": ended, "pay": due}

    def state_dict(self):
        return {"debts": self.debts}

    def load_state_dict(self, state):
        self.debts = list(state["debts"])


class Locks(gymnasium.Env):
    """Door i pays i, and the mask tells which doors are open."""

    observation_space = spaces.Box(0, 1, (4,))
    action_space = spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show()

    def step(self, action):
        assert self.open[action], "a forbidden action was taken"
        self.time += 1
        obs, info = self.show()
        return obs, float(action), self.time == 5, False, info

    def show(self):
        self.open = np.r_[True, self.np_random.random(3) < 0.5]
        return np.float32(self.open), {"action_mask": np.int8(self.open)}


class Cue(gymnasium.Env):
    """The first observation shows which action the fourth step pays for."""

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.cue = self.np_random.choice([-1, 1])
        return np.float32([self.cue, 0]), {}

    def step(self, action):
        self.time += 1
        ended = self.time == 4
        reward = self.cue * (2 * action - 1) if ended else 0
        return np.float32([0, self.time / 4]), float(reward), ended, False, {}


class Shop(gymnasium.Env):
    """Sells about 20 a day, of orders up to 3,000. It shows the day, and a time limit ends it."""

    observation_space = spaces.Box(0, 30, (2,))
    action_space = spaces.Box(0, 3000, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day = 0
        return self.show(), {}

    def step(self, action):
        reward = self.profit(action)
        self.day += 1
        return self.show(), float(reward), False, self.day == LENGTH, {}

    def profit(self, order):
        return 2 * min(order[0], self.demand) - order[0]

    def show(self):
        self.demand = self.np_random.uniform(15, 25)
        return np.float32([self.day, self.demand])


class ShopWithSuppliers(Shop):
    """Each order also chooses a supplier, and supplier i charges a fee of i."""

    action_space = spaces.Dict(supplier=spaces.Discrete(3), order=Shop.action_space)

    def profit(self, action):
        return super().profit(action["order"]) - action["supplier"]


def visits(patients=150):
    """A log of three visits for each patient, with categories and named actions."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame(
        {
            "patient": np.repeat(np.arange(patients), 3),
            "age": np.repeat(rng.uniform(20, 80, patients), 3),
            "ward": rng.choice(["east", "north", "west"], 3 * patients),
            "drug": rng.choice(["aspirin", "placebo"], 3 * patients),
        }
    )
    suited = (log["drug"] == "aspirin") == (log["age"] < 50)
    log["cured"] = suited.groupby(log["patient"]).transform("mean") > 0.5
    return log


def doses(patients=400):
    """A log of one amount for each patient, of which the best rises with the weight."""
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"weight": rng.uniform(50, 100, patients), "dose": rng.random(patients)})
    log["relief"] = -((log["dose"] - (log["weight"] - 50) / 50) ** 2)
    return log


def messages(customers=400):
    """A log of four weeks for each customer. A message pays only after a week without one."""
    rng = np.random.default_rng(0)
    sent = rng.random((customers, 4)) < 0.5
    sent_before = np.c_[np.zeros(customers, bool), sent[:, :-1]]
    return pd.DataFrame(
        {
            "customer": np.repeat(np.arange(customers), 4),
            "age": np.repeat(rng.uniform(20, 80, customers), 4),
            "message": np.where(sent, "send", "wait").ravel(),
            "sales": (sent * np.where(sent_before, -1.0, 1.0)).ravel(),
        }
    )
