package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode"
)

func TestReportOfOpenEndpointsIsBounded(t *testing.T) {
	var many []Endpoint
	for i := range 1000 {
		many = append(many, Endpoint{Rule: "db", Address: fmt.Sprintf("10.0.0.1:%d", 2000-i)})
	}
	text, err := encodeReport(many)
	if err != nil {
		t.Fatal(err)
	}
	open, more := decodeReport(text)
	if len(open) != maxOpen || more != 1000-maxOpen || open[0].Address != "10.0.0.1:1001" {
		t.Errorf("got %v and %d more", open, more)
	}
}

func FuzzHostRecordIsSafeToShow(f *testing.F) {
	f.Add("a\x1b]0;x\a", `{"seen":1,"claims":{"0:\u001b:r\n":{"rate":"1","fleet_rate":"1","grant":5e9}}}`)
	f.Add("a", `{"report":"{\"open\":[{\"rule\":\"\\u202e\",\"address\":\"\\r\"}],\"more\":-4}"}`)
	f.Add("a", `{"claims":{"0:u:r":{"rate":"NaN"},"1:u:r":{"rate":"-Inf"}}}`)
	f.Add(strings.Repeat("a", 5000), `{"seen":9223372036854775807}`)
	f.Fuzz(func(t *testing.T, id, text string) {
		host, ok := decodeHost(id, text, time.Unix(100, 0))
		if !ok {
			return
		}
		if _, err := json.Marshal(host); err != nil || host.Age < 0 || host.MoreOpen < 0 || len(host.Open) > maxOpen {
			t.Errorf("got %+v, which encodes with error %v", host, err)
		}
		shown := []string{host.ID}
		for _, s := range host.Limits {
			shown = append(shown, s.Rule, s.Unit)
		}
		for _, e := range host.Open {
			shown = append(shown, e.Rule, e.Address)
		}
		for _, s := range shown {
			if len([]rune(s)) > maxText || strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) }) {
				t.Errorf("would show %q", s)
			}
		}
	})
}
