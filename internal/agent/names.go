package agent

import (
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"slices"

	"github.com/meshd/meshd/pkg/policy"
)

// nameFile keeps the addresses of the rules' DNS names for the next agent. Without it, one that took
// over while DNS was down would leave those endpoints unguarded.
type nameFile struct {
	path  string
	saved map[string][]netip.Addr
}

func nameFileOf(p *policy.Policy) nameFile { return nameFile{path: p.ControlSocket + ".names"} }

// load returns nothing of a file that is missing or torn.
func (f *nameFile) load() map[string][]netip.Addr {
	if data, err := os.ReadFile(f.path); err != nil || json.Unmarshal(data, &f.saved) != nil {
		f.saved = nil
	}
	return f.saved
}

// save leaves no file if there are no names.
func (f *nameFile) save(names map[string][]netip.Addr) error {
	if f.saved != nil && maps.EqualFunc(f.saved, names, slices.Equal) {
		return nil
	}
	if f.saved = names; len(names) == 0 {
		if err := os.Remove(f.path); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	data, err := json.Marshal(names)
	if err != nil {
		return err
	}
	return os.WriteFile(f.path, data, 0o600)
}

func (a *agent) saveNames(names map[string][]netip.Addr) {
	if err := a.nameFile.save(names); err != nil {
		a.Log.Warn("cannot keep the names' addresses for the next agent", "error", err)
	}
}
