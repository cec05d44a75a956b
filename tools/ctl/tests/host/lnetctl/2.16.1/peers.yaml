peer:
-     primary nid: 10.0.0.2@o2ib
      Multi-Rail: true
      peer state: 131345
      peer ni:
      -     nid: 10.0.0.2@o2ib
            state: up
            max_ni_tx_credits: 16
            available_tx_credits: 16
            min_tx_credits: 15
            tx_q_num_of_buf: 0
            available_rtr_credits: 16
            min_rtr_credits: 16
            refcount: 1
            statistics:
                  send_count: 2
                  recv_count: 2
                  drop_count: 0
            sent_stats:
                  put: 1
                  get: 1
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 1
                  ack: 1
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
      -     nid: 10.0.1.2@o2ib1
            state: up
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 3
                  recv_count: 3
                  drop_count: 0
            sent_stats:
                  put: 2
                  get: 1
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 1
                  get: 0
                  reply: 1
                  ack: 1
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
      -     nid: 10.0.0.2@tcp
            state: up
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 1
                  recv_count: 1
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 1
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 1
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
-     primary nid: 10.0.1.9@o2ib1
      Multi-Rail: false
      peer state: 82496
      peer ni:
      -     nid: 10.0.1.9@o2ib1
            state: up
            max_ni_tx_credits: 8
            available_tx_credits: 7
            min_tx_credits: 7
            tx_q_num_of_buf: 72
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 2
            statistics:
                  send_count: 0
                  recv_count: 0
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
-     primary nid: 10.0.0.8@o2ib
      Multi-Rail: true
      peer state: 9
      peer ni:
      -     nid: 10.0.0.8@o2ib
            state: NA
            max_ni_tx_credits: 16
            available_tx_credits: 16
            min_tx_credits: 16
            tx_q_num_of_buf: 0
            available_rtr_credits: 16
            min_rtr_credits: 16
            refcount: 1
            statistics:
                  send_count: 0
                  recv_count: 0
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
      -     nid: 10.0.1.8@o2ib1
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 8
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 0
                  recv_count: 0
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
-     primary nid: 10.0.0.7@o2ib
      Multi-Rail: true
      peer state: 9
      peer ni:
      -     nid: 10.0.0.7@o2ib
            state: NA
            max_ni_tx_credits: 16
            available_tx_credits: 16
            min_tx_credits: 16
            tx_q_num_of_buf: 0
            available_rtr_credits: 16
            min_rtr_credits: 16
            refcount: 1
            statistics:
                  send_count: 0
                  recv_count: 0
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
-     primary nid: 10.0.1.1@o2ib1
      Multi-Rail: false
      peer state: 0
      peer ni:
      -     nid: 10.0.1.1@o2ib1
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 2
                  recv_count: 2
                  drop_count: 0
            sent_stats:
                  put: 0
                  get: 2
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 1
                  reply: 1
                  ack: 0
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  health value: 1000
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 0
                  ping_count: 0
                  next_ping: 0
