// Package gen holds the compiled BPF programs and their Go types. bpf2go writes all of it but this file.
package gen

//go:generate go tool bpf2go -cc clang-19 -strip llvm-strip-19 -target bpfel -cflags "-O2 -g -mcpu=v3 -Wall -Werror -I/usr/include/x86_64-linux-gnu -I/usr/include/aarch64-linux-gnu" -type event_kind -type protocol -type unit -type reason -type per -type gate -type tuple -type grouping -type address -type http_filter Meshd ../bpf/meshd.c
