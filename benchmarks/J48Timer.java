import java.io.BufferedReader;
import java.io.FileReader;
import weka.classifiers.trees.J48;
import weka.core.Instances;

/**
 * Arguments: a training ARFF file, a held-out one, a budget in seconds and the maximum number of runs.
 * Prints the minimum seconds of buildClassifier, the held-out accuracy and the leaf count.
 */
public class J48Timer {
    static final int WARM_UP_ROWS = 5000;

    static Instances read(String path) throws Exception {
        try (BufferedReader reader = new BufferedReader(new FileReader(path))) {
            Instances table = new Instances(reader);
            table.setClassIndex(table.numAttributes() - 1);
            return table;
        }
    }

    public static void main(String[] arguments) throws Exception {
        Instances train = read(arguments[0]), test = read(arguments[1]);
        double budget = Double.parseDouble(arguments[2]);
        int maxRuns = Integer.parseInt(arguments[3]);

        J48 model = new J48();
        for (int run = 0; run < 3; run++) {
            model.buildClassifier(new Instances(train, 0, Math.min(WARM_UP_ROWS, train.numInstances())));
        }
        double best = Double.POSITIVE_INFINITY, elapsed = 0;
        for (int run = 0; run == 0 || (run < maxRuns && elapsed + best < budget); run++) {
            long start = System.nanoTime();
            model.buildClassifier(train);
            double seconds = (System.nanoTime() - start) / 1e9;
            best = Math.min(best, seconds);
            elapsed += seconds;
        }
        double correct = 0;
        for (int row = 0; row < test.numInstances(); row++) {
            if (model.classifyInstance(test.instance(row)) == test.instance(row).classValue()) correct++;
        }
        System.out.println(best + " " + correct / test.numInstances() + " " + (int) model.measureNumLeaves());
    }
}
