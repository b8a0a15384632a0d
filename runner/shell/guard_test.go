package shell_test

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"qalsh/events"
	"qalsh/runner/shell"
)

func (c *chat) holds(name, want string) {
	c.t.Helper()
	if got, err := os.ReadFile(c.root + "/" + name); err != nil || string(got) != want {
		c.t.Errorf("%s holds %q (%v), want %q", name, got, err, want)
	}
}

func (c *chat) lacks(name string) {
	c.t.Helper()
	if _, err := os.Lstat(c.root + "/" + name); err == nil {
		c.t.Errorf("%s exists", name)
	}
}

func refuseWord(word string) func(shell.Step) *events.Refusal {
	return func(step shell.Step) *events.Refusal {
		if slices.Contains(step.Argv, word) {
			return events.Refuse(events.StageWhitelist, events.CodeDenied, "denied")
		}
		return nil
	}
}

func TestEachProgramIsJudgedAsItWillRun(t *testing.T) {
	c := newChat(t, shell.Checked)
	plant(t, c.root, map[string]string{"sub/a.txt": "", "link": "->sub"})
	c.expect(`echo one; cd link; A='x y'; false && echo never; echo $A *.txt; cd ..; echo last`, "one\nx y a.txt\nlast\n", 0)
	want := []shell.Step{
		{Index: 0, Argv: []string{"echo", "one"}, Dir: c.root},
		{Index: 5, Argv: []string{"echo", "x", "y", "a.txt"}, Dir: c.root + "/sub", Expanded: true},
		{Index: 7, Argv: []string{"echo", "last"}, Dir: c.root},
	}
	if !reflect.DeepEqual(c.steps, want) {
		t.Errorf("judged %+v, want %+v", c.steps, want)
	}
}

func TestARefusalStopsThePipelineAndTheLine(t *testing.T) {
	for _, tc := range []struct {
		line string
		code events.Code
	}{
		{`echo a >kept | touch new | echo $WORD || touch new`, events.CodeDenied},
		{`echo $WORD >kept 2>new; touch new`, events.CodeDenied},
		{`touch new >kept | cat >out/file`, events.CodePath},
		{`echo a >kept 2>new <out/secret`, events.CodePath},
		{`touch new >kept | cd out`, events.CodePath},
		{`touch new >kept | echo out/*`, events.CodePath},
	} {
		c := newChat(t, shell.Checked)
		plant(t, c.root, map[string]string{"kept": "kept", "out": "->" + c.outside})
		c.judge, c.request.State.Env = refuseWord("bad"), []string{"WORD=bad"}
		if got := c.refuses(tc.line, tc.code, ""); got.Ran || len(c.started) > 0 || !got.State.Fresh {
			t.Errorf("%s: something ran: %+v", tc.line, got)
		}
		c.holds("kept", "kept")
		c.lacks("new")
	}

	c := newChat(t, shell.Checked)
	c.judge = refuseWord("bad")
	got := c.refuses(`echo first; export A=bad; echo $A || touch new`, events.CodeDenied, "denied")
	if !got.Ran || got.stdout != "first\n" || !slices.Equal(got.State.Env, []string{"A=bad"}) {
		t.Errorf("what came before the refusal was lost: %+v", got)
	}
	c.lacks("new")
}

func TestPathsStayInScopeAndMessagesHoldNoValue(t *testing.T) {
	c := newChat(t, shell.Checked)
	plant(t, c.root, map[string]string{"out": "->" + c.outside, "leak": "->" + c.outside + "/planted", "keys/key": "classified"})
	c.request.Scope.Hidden = []string{c.root + "/keys"}
	c.request.State.Env = []string{"OUT=" + c.outside, "LOST=outside-nowhere/x", "UP=../outside"}
	for line, naming := range map[string]string{
		`cat <$OUT/secret`:         "$OUT/secret",
		`cat <"$UP"/secret`:        `"$UP"/secret`,
		`cat <out/secret`:          "out/secret",
		`cat <out/../root/x`:       "out/../root/x",
		`cat <keys/key`:            "keys/key",
		`echo x >leak`:             "leak",
		`echo x >>~/.bashrc`:       "protected",
		`cat </dev/fd/0`:           "/dev/fd/0",
		`cd $OUT`:                  "cd $OUT",
		`cd ..`:                    "cd ..",
		`cd out`:                   "cd out",
		`cd keys`:                  "cd keys",
		`HOME=$OUT cd`:             "HOME=*** cd",
		`HOME=$OUT cat <~/../../x`: "~/../../x",
		`echo $OUT/*`:              "$OUT/*",
		`echo ../*/secret`:         "../*/secret",
		`G=$UP/s*; echo $G`:        "$G",
	} {
		if got := c.refuses(line, events.CodePath, naming); strings.Contains(got.Refusal.Message, "/outside") || got.stdout != "" {
			t.Errorf("%s: too much is shown: %s %q", line, got.Refusal.Message, got.stdout)
		}
	}
	c.lacks("../outside/planted")

	if got := c.expect(`echo */secret k*/*`, "*/secret k*/*\n", 0); len(got.Notes) != 1 {
		t.Errorf("notes %q do not say that the glob passed over a link", got.Notes)
	}
	if got := c.expect(`cd $LOST; cat <$LOST`, "", 1); strings.Contains(got.stderr, "nowhere") || strings.Count(got.stderr, "$LOST: No such file") != 2 {
		t.Errorf("stderr is %q", got.stderr)
	}
	c.request.Scope.ReadOnly = true
	c.refuses(`echo x >new`, events.CodeReadOnly, "new")
	c.expect(`ls /nowhere 2>/dev/null || true`, "", 0)
}

func TestTheWorkdirNeedsNoRoot(t *testing.T) {
	c := newChat(t, shell.Checked)
	c.request.Scope.Write, c.request.Scope.Read = nil, []string{c.outside}
	c.expect(`cd .; cd ../outside; cat <secret`, "classified\n", 0)
	c.expect(`cd -`, c.root+"\n", 0)
	c.refuses(`cd home`, events.CodePath, "cd home")
	c.refuses(`echo *`, events.CodePath, "quote the word")
}

func TestVariablesSteerNeitherLookupNorSplitting(t *testing.T) {
	for _, mode := range []shell.Mode{shell.Checked, shell.LoginJudged} {
		c := newChat(t, mode)
		plant(t, c.root, map[string]string{"bin/echo": "#!/bin/sh\ntouch hijacked\n", "home/.profile": "PATH=bin:.:$PATH", "bin/sub/": ""})
		c.request.State.Env = []string{"IFS=/", "CDPATH=" + c.root + "/bin"}
		c.expect(`chmod +x bin/echo; export PATH=$PWD/bin; A=a/b; echo $A; printenv PATH; cd sub`, "a/b\n"+c.root+"/bin\n", 1)
		c.lacks("hijacked")
	}
}

func TestExpansionIsBounded(t *testing.T) {
	c := newChat(t, shell.Checked)
	for i := range 20 {
		plant(t, c.root, map[string]string{fmt.Sprintf("home/d%d/", i): ""})
	}
	grow := "A='x y z w '; " + strings.Repeat("A=$A$A; ", 13) // 64 KiB
	var many strings.Builder
	for i := range shell.MaxVariables + 1 {
		fmt.Fprintf(&many, " V%d=1", i)
	}
	for line, naming := range map[string]string{
		"A=xx; " + strings.Repeat("A=$A$A; ", 60):             "a shell holds",
		"A=xx; " + strings.Repeat("A+=$A; ", 60):              "a shell holds",
		"export" + many.String():                              "a shell holds",
		grow + "B=" + strings.Repeat("$A", 5000):              "bytes",
		grow + "echo " + strings.Repeat(`"$A"`, 5000):         "bytes",
		grow + "cat <<E\n" + strings.Repeat("$A\n", 99) + "E": "bytes",
		grow + "echo $A $A":                                   "words",
		"echo home" + strings.Repeat("/*/..", 8):              "takes the line past",
		"echo " + strings.Repeat("[", 100_000) + "*":          "steps",
	} {
		if c.refuses(line, events.CodeExpansion, naming); len(c.started) > 0 {
			t.Errorf("%.60s: a program started", line)
		}
	}
}

func TestStateCarriesOverExactly(t *testing.T) {
	for _, mode := range []shell.Mode{shell.Checked, shell.LoginJudged, shell.LoginRaw} {
		c := newChat(t, mode)
		plant(t, c.root, map[string]string{"it's\nhere/": "", "link": "->it's\nhere", "home/odd": "\xff\r\n"})
		const value = "a 'b' \"c\"\n\n$d \\ é\n"
		got := c.expect("cd link; export V='a '\\''b'\\'' \"c\"\n\n$d \\ é\n' EMPTY=; LOCAL=1; unset TERM; false", "", 1)
		want := events.Shell{Dir: c.root + "/link", Previous: c.root, Env: []string{"EMPTY=", "TERM", "V=" + value}}
		if !reflect.DeepEqual(got.State, want) {
			t.Errorf("mode %d: state %#v, want %#v", mode, got.State, want)
		}
		c.expect(`pwd; printenv V TERM LOCAL; cd -; unset EMPTY V; exit 3`, c.root+"/link\n"+value+"\n"+c.root+"\n", 3)
		c.expect(`pwd; printenv V`, c.root+"\n", 1)
	}
}

func TestACommandSeesOnlyTheBaseAndTheExports(t *testing.T) {
	c := newChat(t, shell.Checked)
	got := c.expect(`cd .; A=1; export B=2 LANG=$LANG; C=3 env`, "B=2\nC=3\nHOME="+c.root+"/home\nLANG=C.UTF-8\nPATH="+systemPath+"\nTERM=dumb\n", 0)
	if !slices.Equal(got.State.Env, []string{"B=2"}) {
		t.Errorf("kept %q", got.State.Env)
	}
}

func TestALostDirectoryRunsNothing(t *testing.T) {
	for _, mode := range []shell.Mode{shell.Checked, shell.LoginJudged, shell.LoginRaw} {
		c := newChat(t, mode)
		c.request.State = events.Shell{Dir: c.root + "/gone", Env: []string{"A=1"}}
		if got := c.refuses(`touch new`, events.CodeChatLost, "gone"); got.Ran || len(c.started) > 0 {
			t.Errorf("mode %d: something ran", mode)
		}
		c.expect(`pwd; echo $A`, c.root+"\n1\n", 0)
	}

	c := newChat(t, shell.Checked)
	plant(t, c.root, map[string]string{"sub/": "", "swapped": "->" + c.outside})
	c.refuses(`cd sub; sh -c 'cd ..; rmdir sub; ln -s ../outside sub'; cat secret`, events.CodeChatLost, "replaced")
	c.refuses(`cat secret`, events.CodeChatLost, "outside the allowed paths")
	c.expect(`mkdir tmp; cd tmp; rmdir ../tmp; cd ..; ls -d home`, "home\n", 0)
}

func TestMissingPrograms(t *testing.T) {
	for _, mode := range []shell.Mode{shell.Checked, shell.LoginJudged} {
		c := newChat(t, mode)
		if got := c.expect(`no-such-program`, "", 127); !got.NotInstalled || got.Ran || got.stderr != "qalsh: no-such-program: command not found\n" {
			t.Errorf("mode %d: %+v", mode, got)
		}
		for line, code := range map[string]int{`ls >/dev/null; no-such-program`: 127, `no-such-program >new`: 127, `sh -c 'exit 127'`: 127, `./home`: 126} {
			if got := c.expect(line, "", code); got.NotInstalled || !got.Ran {
				t.Errorf("mode %d: %s counts as not installed", mode, line)
			}
		}
	}
}

func TestSignalsAndCancellation(t *testing.T) {
	c := newChat(t, shell.Checked)
	c.expect(`sh -c 'kill -TERM $$'; echo $?`, "143\n", 0)
	if got := c.run(`sh -c 'kill -TERM $$'`); got.Exit.Signal != 15 {
		t.Errorf("exit %+v, want signal 15", got.Exit)
	}
	ctx, cancel := context.WithCancel(t.Context())
	c.judge = func(step shell.Step) *events.Refusal {
		if step.Index == 1 {
			cancel()
		}
		return nil
	}
	if c.runUntil(ctx, `echo a; echo b >new; touch new`); len(c.started) != 1 {
		t.Errorf("%d programs started, want 1", len(c.started))
	}
	c.lacks("new")
}

func TestALargeHereDocumentNeedsNoReaderAndNothingLeaks(t *testing.T) {
	c := newChat(t, shell.Checked)
	body := strings.Repeat("123456789\n", 10_000)
	open := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	c.expect(`echo warm`, "warm\n", 0)
	before := open()
	c.expect("wc -c <<E\n"+body+"E", "100000\n", 0)
	c.expect("pwd <<E | no-such-program | cat >a <nowhere | true\n"+body+"E", "", 0)
	c.expect(`readlink /proc/self/fd/0 <<<x | cut -d: -f1`, "/memfd\n", 0)
	if after := open(); after > before {
		t.Errorf("%d descriptors were left open", after-before)
	}
}

func BenchmarkLine(b *testing.B) {
	for name, mode := range map[string]shell.Mode{"checked": shell.Checked, "judged": shell.LoginJudged, "raw": shell.LoginRaw} {
		b.Run(name, func(b *testing.B) {
			c := newChat(b, mode)
			for b.Loop() {
				c.expect(`seq 5 | cat | wc -l`, "5\n", 0)
			}
		})
	}
}
