peer:
-     primary nid: 10.0.0.9@o2ib
      Multi-Rail: true
      peer state: 8233
      peer ni:
      -     nid: 10.0.0.9@o2ib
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
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 0
                  get_rtt_min_nsec: 0
                  get_rtt_max_nsec: 0
                  get_rtt_avg_nsec: 0
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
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
      -     nid: 10.0.1.9@o2ib1
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 7
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 0
                  recv_count: 0
                  drop_count: 0
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 0
                  get_rtt_min_nsec: 0
                  get_rtt_max_nsec: 0
                  get_rtt_avg_nsec: 0
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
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
                  health value: 900
                  dropped: 0
                  timeout: 0
                  error: 0
                  network timeout: 1
                  ping_count: 0
                  next_ping: 0
peer:
-     primary nid: 10.0.1.2@o2ib1
      Multi-Rail: true
      peer state: 1048849
      peer ni:
      -     nid: 10.0.1.2@o2ib1
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 6
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 8
                  recv_count: 8
                  drop_count: 0
                  put_egress_samples: 2
                  put_egress_min_nsec: 344578
                  put_egress_max_nsec: 727962
                  put_egress_avg_nsec: 536270
                  get_rtt_samples: 2
                  get_rtt_min_nsec: 1531890
                  get_rtt_max_nsec: 14854310
                  get_rtt_avg_nsec: 8193100
                  put_ack_samples: 2
                  put_ack_min_nsec: 482314
                  put_ack_max_nsec: 4361908
                  put_ack_avg_nsec: 2422111
            sent_stats:
                  put: 4
                  get: 4
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 2
                  get: 2
                  reply: 2
                  ack: 2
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
      -     nid: 10.0.0.2@o2ib
            state: NA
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
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 0
                  get_rtt_min_nsec: 0
                  get_rtt_max_nsec: 0
                  get_rtt_avg_nsec: 0
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
            sent_stats:
                  put: 0
                  get: 1
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 0
                  get: 1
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
peer:
-     primary nid: 10.0.0.1@o2ib
      Multi-Rail: true
      peer state: 273
      peer ni:
      -     nid: 10.0.0.1@o2ib
            state: NA
            max_ni_tx_credits: 8
            available_tx_credits: 8
            min_tx_credits: 6
            tx_q_num_of_buf: 0
            available_rtr_credits: 8
            min_rtr_credits: 8
            refcount: 1
            statistics:
                  send_count: 21
                  recv_count: 21
                  drop_count: 0
                  put_egress_samples: 17
                  put_egress_min_nsec: 625849
                  put_egress_max_nsec: 5649391
                  put_egress_avg_nsec: 2224432
                  get_rtt_samples: 1
                  get_rtt_min_nsec: 2663018
                  get_rtt_max_nsec: 2663018
                  get_rtt_avg_nsec: 2663018
                  put_ack_samples: 2
                  put_ack_min_nsec: 1256476
                  put_ack_max_nsec: 1688875
                  put_ack_avg_nsec: 1472675
            sent_stats:
                  put: 17
                  get: 4
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 15
                  get: 3
                  reply: 1
                  ack: 2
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
                  send_count: 1
                  recv_count: 1
                  drop_count: 0
                  put_egress_samples: 1
                  put_egress_min_nsec: 4621438
                  put_egress_max_nsec: 4621438
                  put_egress_avg_nsec: 4621438
                  get_rtt_samples: 0
                  get_rtt_min_nsec: 0
                  get_rtt_max_nsec: 0
                  get_rtt_avg_nsec: 0
                  put_ack_samples: 0
                  put_ack_min_nsec: 0
                  put_ack_max_nsec: 0
                  put_ack_avg_nsec: 0
            sent_stats:
                  put: 1
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 1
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
