package loader

import (
	"crypto/sha256"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf/btf"

	"github.com/meshd/meshd/gen"
	"github.com/meshd/meshd/internal/lab/labtest"
)

// layouts holds a digest of the pinned maps' types for each StateVersion. Never change a released one.
var layouts = map[int]string{
	1: "3c27b3670b5259d5",
}

func describe(w io.Writer, t btf.Type) {
	_, _ = fmt.Fprintf(w, "%T(", btf.UnderlyingType(t))
	var members []btf.Member
	switch t := btf.UnderlyingType(t).(type) {
	case *btf.Struct:
		members = t.Members
	case *btf.Union:
		members = t.Members
	case *btf.Array:
		describe(w, t.Type)
	case *btf.Enum:
		_, _ = fmt.Fprint(w, t.Values)
	}
	for _, m := range members {
		_, _ = fmt.Fprint(w, m.Name, m.Offset, m.BitfieldSize)
		describe(w, m.Type)
	}
	size, _ := btf.Sizeof(t)
	_, _ = fmt.Fprint(w, size, ")")
}

func TestTheStateVersionNamesOneLayout(t *testing.T) {
	spec, err := gen.LoadMeshd()
	labtest.Check(t, err)
	digest := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(spec.Maps)) {
		if m := spec.Maps[name]; strings.HasPrefix(name, mapPrefix) {
			_, _ = fmt.Fprint(digest, name, m.Type, m.Flags)
			describe(digest, m.Key)
			describe(digest, m.Value)
		}
	}
	if got := fmt.Sprintf("%.8x", digest.Sum(nil)); got != layouts[StateVersion] {
		t.Errorf("the maps' layout is %s, not that of version %d: raise StateVersion, list it here, "+
			"and migrate the pins of released versions", got, StateVersion)
	}
}
