"""Supervised learning as Liu and Wang read it (section 2): a mapping is a joint distribution.

The pairs are two digits of two bits each, and their product. They become a table with weight 1 on each pair,
and the compiled network recovers b from a as the most probable completion.
"""

import numpy as np

from duacompiler import compile_boltzmann

A_BITS, B_BITS = 4, 4


def main() -> None:
    a = np.arange(2**A_BITS)
    b = (a % 4) * (a // 4)
    table = np.zeros(2 ** (A_BITS + B_BITS))
    table[a + (b << A_BITS)] = 1

    network = compile_boltzmann(table)
    print(network.summary())

    states = (np.arange(table.size)[:, None] >> np.arange(A_BITS + B_BITS)) & 1
    joint = np.exp(network.log_weight(states)).reshape(2**B_BITS, 2**A_BITS)
    b_given_a = joint / joint.sum(axis=0)
    recovered = b_given_a.argmax(axis=0)
    for pair, answer in zip(a, recovered, strict=True):
        print(f"{pair % 4} * {pair // 4} = {answer} with probability {b_given_a[answer, pair]:.9f}")
    print(f"Recovered {np.sum(recovered == b)} of {len(b)} pairs")


if __name__ == "__main__":
    main()
