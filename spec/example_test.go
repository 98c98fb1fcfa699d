package spec_test

import (
	"fmt"
	"log"
	"time"

	"github.com/lockstep/lockstep/spec"
)

func Example() {
	suffix, err := spec.NewSuffix(spec.Config{})
	if err != nil {
		log.Fatal(err)
	}
	prompt := []int32("Name a pangram.\n") // any token ids will do

	first := suffix.Start("alice", prompt)
	first.Append([]int32("Sphinx of black quartz, judge my vow")...)
	first.Finish()

	for _, salt := range []string{"alice", "bob"} {
		sequence := suffix.Start(salt, prompt)
		sequence.Append('S')
		draft, _ := sequence.Draft(14, 0)
		fmt.Printf("%s: %q\n", salt, string(draft))
	}
	// Output:
	// alice: "phinx of black"
	// bob: ""
}

// A policy drafts once it has seen that a larger step costs little more.
func ExamplePolicy() {
	policy, err := spec.NewPolicy(spec.PolicyConfig{SuffixTokens: 4})
	if err != nil {
		log.Fatal(err)
	}
	var costs spec.Costs
	for range 3 {
		costs.ObserveStep(1, 10*time.Millisecond)
		costs.ObserveStep(5, 11*time.Millisecond)
	}

	stream := policy.Start(spec.TenantOf(""), []int32{1, 2, 3, 4, 5, 6, 7, 8, 1, 2, 3}, true)
	defer policy.Finish(stream)
	policy.Advance(stream, []int32{4}, 0, 0)

	turns := []spec.Turn{{Stream: stream, Room: 100}}
	policy.Choose(&costs, turns)
	fmt.Println(turns[0].Draft)
	// Output: [5 6 7 8]
}
