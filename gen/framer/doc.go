// Package framer holds the compiled test harness around the HTTP framer. Only tests/framer uses it.
package framer

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -type http_event Harness ../../tests/framer/bpf/harness.c -- -O2 -g -mcpu=v3 -Wall -Werror -I../../bpf -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu
