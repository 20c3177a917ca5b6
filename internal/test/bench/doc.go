// Package bench measures imdp beside other ways of handing a job to an agent. It needs Linux and PostgreSQL.
// It is a module of its own, so that those others stay out of the product's dependencies.
//
//	make bench                                     # every scenario; the tables are left in bin/bench.md
//	make bench BENCH='-only rate,latency -duration 5s -rounds 5'
//	go -C internal/test/bench test                      # every scenario, tiny, to show that the harness works
//
// A missed goal is reported. A wrong answer fails the run.
package bench
