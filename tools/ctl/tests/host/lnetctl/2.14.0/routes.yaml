route:
    - net: tcp9
      gateway: 10.0.1.9@o2ib1
      hop: -1
      priority: 0
      health_sensitivity: 1
      state: down
      type: multi-hop
    - net: o2ib7
      gateway: 10.0.0.2@o2ib
      hop: 2
      priority: 3
      health_sensitivity: 1
      state: down
      type: multi-hop
