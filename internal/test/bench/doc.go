// Package bench compares imdp with other ways of handing a job to an agent. It needs Linux and PostgreSQL.
// It is a separate module, so that the systems it compares with are not among the product's dependencies.
//
//	make bench                                        # run every scenario, and write the tables to bin/bench.md
//	make bench BENCH='-only rate,latency -rounds 5'   # run some of them
//	make bench BENCH='-only rate -against /tmp/old'   # compare with another build of imdp, and not with the release
//	go -C internal/test/bench test                    # run every scenario at a tiny size, to test the benchmarks
//
// A missed goal is reported. A wrong answer fails the run.
package bench
