// Package baseline holds the compiled textbook token bucket, and the drivers that time it and meshd.
// Only bench/packet uses it.
package baseline

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel Textbook ../../bench/packet/bpf/baseline.c -- -O2 -g -mcpu=v3 -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel Drivers ../../bench/packet/bpf/drivers.c -- -O2 -g -mcpu=v3 -Wall -Werror -I../../bpf -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
