net:
-     net type: lo
      local NI(s):
      -     nid: 0@lo
            status: up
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
                  fatal_error: 0
                  health value: 0
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 0
                  peer_credits: 0
                  peer_buffer_credits: 0
                  credits: 0
            dev cpt: -1
            CPT: "[0]"
-     net type: o2ib
      local NI(s):
      -     nid: 10.0.0.1@o2ib
            status: up
            interfaces:
                  0: eth0
            statistics:
                  send_count: 2
                  recv_count: 2
                  drop_count: 0
                  put_egress_samples: 1
                  put_egress_min_nsec: 4086506
                  put_egress_max_nsec: 4086506
                  put_egress_avg_nsec: 4086506
                  get_rtt_samples: 1
                  get_rtt_min_nsec: 108454568
                  get_rtt_max_nsec: 108454568
                  get_rtt_avg_nsec: 108454568
                  put_ack_samples: 1
                  put_ack_min_nsec: 13863697
                  put_ack_max_nsec: 13863697
                  put_ack_avg_nsec: 13863697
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
                  fatal_error: 0
                  health value: 1000
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 180
                  peer_credits: 16
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  peercredits_hiw: 8
                  concurrent_sends: 16
                  map_on_demand: true
                  fmr_pool_size: 512
                  fmr_flush_trigger: 384
                  fmr_cache: 1
                  ntx: 512
                  conns_per_peer: 1
                  timeout: 50
                  tos: -1
            dev cpt: -1
            CPT: "[0]"
-     net type: o2ib1
      local NI(s):
      -     nid: 10.0.1.1@o2ib1
            status: down
            interfaces:
                  0: eth1
            statistics:
                  send_count: 5
                  recv_count: 5
                  drop_count: 0
                  put_egress_samples: 1
                  put_egress_min_nsec: 496255
                  put_egress_max_nsec: 496255
                  put_egress_avg_nsec: 496255
                  get_rtt_samples: 2
                  get_rtt_min_nsec: 6187000
                  get_rtt_max_nsec: 7142364
                  get_rtt_avg_nsec: 6664682
                  put_ack_samples: 1
                  put_ack_min_nsec: 897107
                  put_ack_max_nsec: 897107
                  put_ack_avg_nsec: 897107
            sent_stats:
                  put: 2
                  get: 3
                  reply: 0
                  ack: 0
                  hello: 0
            received_stats:
                  put: 1
                  get: 1
                  reply: 2
                  ack: 1
                  hello: 0
            dropped_stats:
                  put: 0
                  get: 0
                  reply: 0
                  ack: 0
                  hello: 0
            health stats:
                  fatal_error: 0
                  health value: 0
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 19
            tunables:
                  peer_timeout: 180
                  peer_credits: 8
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  peercredits_hiw: 4
                  concurrent_sends: 8
                  map_on_demand: true
                  fmr_pool_size: 512
                  fmr_flush_trigger: 384
                  fmr_cache: 1
                  ntx: 512
                  conns_per_peer: 1
                  timeout: 50
                  tos: -1
            dev cpt: -1
            CPT: "[0]"
-     net type: tcp
      local NI(s):
      -     nid: 10.0.0.1@tcp
            status: up
            interfaces:
                  0: eth0
            statistics:
                  send_count: 1
                  recv_count: 1
                  drop_count: 0
                  put_egress_samples: 0
                  put_egress_min_nsec: 0
                  put_egress_max_nsec: 0
                  put_egress_avg_nsec: 0
                  get_rtt_samples: 1
                  get_rtt_min_nsec: 50263071
                  get_rtt_max_nsec: 50263071
                  get_rtt_avg_nsec: 50263071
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
                  fatal_error: 0
                  health value: 1000
                  interrupts: 0
                  dropped: 0
                  aborted: 0
                  no route: 0
                  timeouts: 0
                  error: 0
                  ping_count: 0
                  next_ping: 0
            tunables:
                  peer_timeout: 180
                  peer_credits: 8
                  peer_buffer_credits: 0
                  credits: 256
            lnd tunables:
                  conns_per_peer: 1
                  timeout: 50
                  tos: -1
            dev cpt: -1
            CPT: "[0]"
