package line_test

import (
	"math/rand"
	"strings"
	"testing"

	"qalsh/events/line"
)

func TestMask(t *testing.T) {
	for src, want := range map[string]string{
		`A=x B='y z'"w" C= cmd D=e`:                   `A=*** B=*** C= cmd D=e`,
		"export A=x B C+=\"y\nz\"; D=\\\nw":           `export A=*** B C+=***; D=***`,
		`export "A=x y" 'B=z' "C"=w $N=v`:             `export "A=***" 'B=***' "C"=*** $N=***`,
		`declare -a A=(x y); local -r B[1]=z`:         `declare -a A=***; local -r B[1]=***`,
		`A=$(B=x cat f) cmd`:                          `A=*** cmd`,
		"f() { if A=x b; then echo `C=y d`; fi; }":    "f() { if A=*** b; then echo `C=*** d`; fi; }",
		"cat <<E\nA=text $(B=x c)\nE":                 "cat <<E\nA=text $(B=*** c)\nE",
		`nice /usr/bin/env -u B -i A=x "C=y" dd if=f`: `nice /usr/bin/env -u B -i A=*** "C=***" dd if=f`,
		`sudo -u root A=x env B=y make C=z`:           `sudo -u root A=*** env B=*** make C=z`,
		`command export -p A=x; eval B=y 'C=z; d'`:    `command export -p A=***; eval B=*** 'C=***; d'`,
		`bash -lc 'A=x b; c' && sh -c "A=\"y z\" b"`:  `bash -lc 'A=*** b; c' && sh -c "A=***"`,
		`env sh -c 'A=x b'; : ${A:=y}`:                `env sh -c 'A=*** b'; : ${A:=***}`,
		"é=1; A=é\r\nB=x":                             "é=1; A=***\nB=***",
		// These do not parse.
		`A='x y' b --c=d; (`:        `A=*** b --c=d; (`,
		`export A="x y`:             `export A=***`,
		`export "A=x y" B=$(c d) )`: `export "A=*** B=*** )`,
		"A=x\xffy b":                "A=*** b",
	} {
		if got := line.Mask(src); got != want {
			t.Errorf("%q\n got %q\nwant %q", src, got, want)
		}
	}
	for _, src := range []string{"", "ls -l", `grep --color=never 'a=b' f; [ a = b ]`, "echo A=b # C=d"} {
		if got := line.Mask(src); got != src {
			t.Errorf("%q became %q", src, got)
		}
	}
}

func TestAValueIsHiddenWhateverFollows(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	pieces := strings.Fields("a B=c export env eval sh -c unset = ' \" ` \\ $ $( ${ $(( ( ) { } [ ] ; & | < > << <<- <<< E # ~ * ! if for é \xff \x00 [[ : ,")
	pieces = append(pieces, " ", " ", " ", " ", "\n", "\\\n", "\r\n", "\t")
	for range 20_000 {
		src := []string{"A=hunter2 ", "export A='x hunter2';", "env A=\"hunter2\" ", "(A=hunter2\n"}[random.Intn(4)]
		for range random.Intn(12) {
			src += pieces[random.Intn(len(pieces))]
		}
		shown := line.Mask(src)
		if script, err := line.Parse(src); err != nil {
			shown += err.Error()
		} else {
			for _, command := range script.Commands {
				shown += command.Text
				for _, word := range command.Words {
					shown += word.Text
				}
			}
		}
		if line.Split(src); strings.Contains(shown, "hunter2") {
			t.Fatalf("%q is shown as %q", src, shown)
		}
	}
}

func TestHostileLinesAreMaskedAndSplit(t *testing.T) {
	for _, piece := range []string{"(", "$(", "${a:-", "$((", "a|", "time ", "a=", "'a=", "a=(", "sh -c 'a=b' ", "eval \"$(", "a=$(", "env "} {
		for _, size := range []int{1 << 10, line.MaxBytes - 20, 2 * line.MaxBytes} {
			src := "A=hunter2; " + strings.Repeat(piece, size/len(piece)) + "a"
			if !strings.HasPrefix(line.Mask(src), "A=***; ") || len(line.Split(src)) > size {
				t.Errorf("%d bytes of %q", size, piece)
			}
		}
	}
}

func BenchmarkMask(b *testing.B) {
	for name, src := range map[string]string{"plain": "seq 5 | sort | wc -l", "assigning": "export A=secret; ls --color=never | wc -l"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				line.Mask(src)
			}
		})
	}
}
